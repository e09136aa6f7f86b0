"""The slower checks, on a finished run's folder."""

import json
import logging
from pathlib import Path

from lightning_rationales.audit.checks import quick_checks, slow_checks
from lightning_rationales.config import files, stacking
from lightning_rationales.errors import require
from lightning_rationales.files import read_text, write_json
from lightning_rationales.inference import moved_to
from lightning_rationales.runs import tracking
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.review import Review, gather_evidence, stored_answers
from lightning_rationales.runs.setup import resolve
from lightning_rationales.runs.splits import keep_split_of
from lightning_rationales.storage.export import DESCRIPTION, read_export

log = logging.getLogger(__name__)


def audit_run(path: Path, device: str, trust_code: bool = False) -> Review:
    """Nothing is written until every check has ended."""
    folder = RunFolder(path)
    require(folder.config.is_file(), f"{path} is not a run's folder: it has no config.yaml.")
    require(folder.metrics.is_file(), f"The run in {path} has not finished.")
    require(folder.model.is_dir(), f"The run in {path} trained no model. Audit the folder that `fit` wrote.")
    with folder.held():
        return _audit(folder, device, trust_code)


def _audit(folder: RunFolder, device: str, trust_code: bool) -> Review:
    config = files.read(folder.config)  # it may hold the arguments of a user's own RationaleCLI
    needed = {key: config[key] for key in ("data", "model", "wandb")}
    if not trust_code:
        stacking.require_trusted(needed, folder.config)
    setup = resolve("test", stacking.stack([needed]), [], "audit")
    config |= {key: setup.config[key] for key in ("data", "model")}
    data = setup.data()
    require(
        folder.data_hash in (None, data.data_hash),
        f"The data has changed since the run in {folder.path}, whose stored answers the audit reads. "
        "Put the data back as it was.",
    )
    keep_split_of(folder, data)
    model, _, _ = read_export(folder.model, trust_code)
    evidence = gather_evidence(data, stored_answers(folder, data), model.sampler, moved_to(model, device))
    log.info("Training an independent reader, and inserting sentences.")
    audit_scores, found = slow_checks(evidence)
    review = Review(evidence, evidence.scores | folder.scores(), [*quick_checks(evidence), *found], audit_scores)

    review.write(folder, config, data, folder.read_facts())
    description = json.loads(read_text(folder.model / DESCRIPTION))
    write_json(folder.model / DESCRIPTION, description | review.for_export())
    if setup.options.wandb.project:
        with tracking.wandb_run(setup.options.wandb, folder.path, "fit", config) as run:
            tracking.Tracker.of(run, setup.options.wandb, data).log_review(review)
    return review
