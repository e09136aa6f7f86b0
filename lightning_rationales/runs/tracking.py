"""Weights & Biases. Nothing here runs, or imports the client, unless a project is named or a run is active."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lightning_rationales.audit.findings import for_export
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import write_text
from lightning_rationales.parts import PACKAGE, class_path_of
from lightning_rationales.reports.passages import marked_html
from lightning_rationales.runs.review import Review

_STEP = "trainer/global_step"  # WandbLogger logs it with every value
_TABLE_ROWS = 100
_LONGEST_TAG = 64
_PUBLIC_DATA = {
    f"{PACKAGE}.{name}DataModule"
    for name in ("Beer", "BoolQ", "Demo", "EvidenceInference", "Fever", "Movies", "MultiRC")
}


@dataclass
class WandbSettings:
    """Logging to Weights & Biases.

    Args:
        project: The W&B project. None turns logging off.
        entity: The user or team. None means the account's default.
        group: A group for related runs. A comparison sets it to its own name.
        name: The run's name. None takes it from the run's folder.
        tags: Tags for the run.
        offline: Write to the run's folder only, for `wandb sync` to upload later.
        documents: Whether to upload 100 documents with their rationales. None does so only under the DataModule of
            a public data set.
        keys: More keys for the W&B run's config, to group runs by. A comparison adds each run's row.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    offline: bool = False
    documents: bool | None = None
    keys: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for tag in self.tags or ():
            require(
                1 <= len(tag) <= _LONGEST_TAG,
                f"W&B takes tags of 1 to {_LONGEST_TAG} characters, and {tag!r} has {len(tag)}. Change --wandb.tags.",
            )

    def allow_text_of(self, data: RationaleDataModule) -> bool:
        is_public = class_path_of(type(data)) in _PUBLIC_DATA  # a subclass may read anything
        return is_public if self.documents is None else self.documents


def active_run() -> Any:
    """The run that the caller has started, as `wandb.agent`'s function does, or None."""
    return getattr(sys.modules.get("wandb"), "run", None)


@contextmanager
def wandb_run(settings: WandbSettings, folder: Path, job_type: str, config: Mapping[str, Any]) -> Iterator[Any]:
    """The active run, which is left open. Otherwise the folder's: the same each time, so that resuming continues it."""
    theirs = active_run()
    with nullcontext(theirs) if theirs else _start(settings, folder, job_type) as run:
        run.config.setdefaults({**settings.keys, **config})  # a sweep's own values stay
        run.define_metric(_STEP)
        for curves in ("train/*", "val/*") if theirs else ("*",):
            run.define_metric(curves, step_metric=_STEP)
        yield run


def _start(settings: WandbSettings, folder: Path, job_type: str) -> Any:
    import wandb

    id_file = folder / "wandb_id.txt"
    earlier_id = id_file.read_text().strip() if id_file.is_file() else None
    try:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            name=settings.name or "/".join(folder.resolve().parts[-2:]),
            tags=settings.tags,
            dir=folder.resolve(),  # the service that writes it may have another current folder
            job_type=job_type,
            mode="offline" if settings.offline else None,
            settings=None if settings.documents else wandb.Settings(console="off"),  # a warning may quote a text
            id=earlier_id,
            resume="allow" if earlier_id else None,
        )
    except ValueError as error:
        raise InputError(f"W&B refuses the --wandb settings: {error}") from None
    except wandb.errors.Error as error:
        raise InputError(f"W&B did not start: {error}\nRun `wandb login`, or pass --wandb.offline true.") from None
    write_text(id_file, run.id)  # a sweep chooses it
    return run


def log_review(run: Any, review: Review, with_text: bool) -> None:
    """The scores, and the findings, which may quote the documents."""
    run.summary.update(review.scores | review.audit_scores)
    if review.findings is not None:
        findings = list(map(asdict, review.findings)) if with_text else for_export(review.findings)
        run.summary.update({"findings": findings})


def log_documents(run: Any, review: Review) -> None:
    """Examples from all through the split, with their rationales highlighted."""
    import wandb

    cases, table = review.cases, wandb.Table(["id", "query", "label", "prediction", "rationale"], [])
    for case in cases[:: max(len(cases) // _TABLE_ROWS, 1)][:_TABLE_ROWS]:
        rationale = wandb.Html(marked_html(case.passage), data_is_not_path=True)
        table.add_data(str(case.id), case.query, case.label, case.answer, rationale)
    run.log({f"{review.evidence.split}/rationales": table})


def log_summary(run: Any, records: Sequence[Mapping[str, Any]]) -> None:
    import wandb

    columns: list[Any] = list(records[0])
    run.log({"summary": wandb.Table(columns, [[record[name] for name in columns] for record in records])})
