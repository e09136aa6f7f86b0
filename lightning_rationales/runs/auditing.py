"""The slower checks, on a finished run's folder."""

import logging
from pathlib import Path

from lightning_rationales.audit.checks import quick_checks, slow_checks
from lightning_rationales.config import stacking
from lightning_rationales.errors import require
from lightning_rationales.files import write_json
from lightning_rationales.inference import moved_to
from lightning_rationales.runs import tracking
from lightning_rationales.runs.folder import RunFolder, read_json
from lightning_rationales.runs.review import Review, gather_evidence, stored_answers
from lightning_rationales.runs.setup import resolve
from lightning_rationales.storage.export import DESCRIPTION, read_export

log = logging.getLogger(__name__)


def audit_run(path: Path, device: str, trust_code: bool = False) -> Review:
    """Nothing is written until every check has ended."""
    folder = RunFolder(path)
    require(folder.config.is_file(), f"{path} is not a run's folder: it has no config.yaml.")
    require(folder.is_finished, f"The run in {path} has not finished.")
    require(folder.model.is_dir(), f"The run in {path} trained no model. Audit the folder that `fit` wrote.")
    with folder.held():
        config = folder.read_config()  # it may hold the arguments of a user's own RationaleCLI
        needed = {key: config[key] for key in ("data", "model", "wandb")}
        if not trust_code:
            stacking.require_trusted(needed, folder.config)
        setup = resolve("test", stacking.stack([needed]))
        config |= {key: setup.config[key] for key in ("data", "model")}
        data, wandb = setup.data(), setup.options.wandb
        require(
            not folder.had_other_data(data),
            f"The data has changed since the run in {path}, whose stored answers the audit reads. "
            "Put the data back as it was.",
        )
        folder.impose_split(data)
        model, _, _ = read_export(folder.model, trust_code)
        evidence = gather_evidence(data, stored_answers(folder, data), model.sampler, moved_to(model, device))
        log.info("Training an independent reader, and inserting sentences.")
        audit_scores, found = slow_checks(evidence)
        scores = evidence.scores | read_json(folder.metrics)
        review = Review(evidence, scores, [*quick_checks(evidence), *found], audit_scores)

        review.write(folder, config, data, read_json(folder.facts))
        write_json(folder.model / DESCRIPTION, read_json(folder.model / DESCRIPTION) | review.for_export())
        if wandb.project:
            with tracking.wandb_run(wandb, path, "fit", config) as run:
                tracking.log_review(run, review, wandb.allow_text_of(data))
    return review
