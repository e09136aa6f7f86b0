"""Weights & Biases. Nothing here runs, or imports the client, unless a project is named."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning_rationales.audit.findings import Finding
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import write_text
from lightning_rationales.reports.html import marked_html
from lightning_rationales.reports.passages import Case

_TABLE_ROWS = 100
_LONGEST_TAG = 64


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
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    offline: bool = False

    def __post_init__(self) -> None:
        for tag in self.tags or ():
            require(
                1 <= len(tag) <= _LONGEST_TAG,
                f"W&B takes tags of 1 to {_LONGEST_TAG} characters, and {tag!r} has {len(tag)}. Change --wandb.tags.",
            )


@contextmanager
def wandb_run(settings: Mapping[str, Any], folder: Path, job_type: str, config: Mapping[str, Any]) -> Iterator[Any]:
    """The folder's W&B run: the same one each time, so that a resumed run continues it."""
    import wandb

    id_file = folder / "wandb_id.txt"
    if not id_file.is_file():
        write_text(id_file, uuid.uuid4().hex[:12])
    options = {key: value for key, value in settings.items() if key != "offline"}
    options["name"] = settings["name"] or "/".join(folder.resolve().parts[-2:])
    try:
        run = wandb.init(
            **options,
            id=id_file.read_text().strip(),
            resume="allow",
            dir=folder.resolve(),  # the service that writes it may have another current folder
            job_type=job_type,
            config=dict(config),
            mode="offline" if settings["offline"] else None,
        )
    except ValueError as error:
        raise InputError(f"W&B refuses the --wandb settings: {error}") from None
    except wandb.errors.Error as error:
        raise InputError(f"W&B did not start: {error}\nRun `wandb login`, or pass --wandb.offline true.") from None
    with run:
        yield run


def log_rationales(run: Any, split: str, cases: Sequence[Case]) -> None:
    """A table of examples from all through the split, with their rationales highlighted."""
    import wandb

    shown = cases[:: max(len(cases) // _TABLE_ROWS, 1)][:_TABLE_ROWS]
    rows = [
        [
            str(case.id),
            case.query,
            case.label,
            case.answer,
            wandb.Html(marked_html(case.passage), data_is_not_path=True),
        ]
        for case in shown
    ]
    run.log({f"{split}/rationales": wandb.Table(["id", "query", "label", "prediction", "rationale"], rows)})


def log_review(run: Any, scores: Mapping[str, float], findings: Sequence[Finding] | None) -> None:
    run.summary.update(dict(scores))
    if findings is not None:
        run.summary.update({"findings": [asdict(finding) for finding in findings]})


def log_summary(run: Any, records: Sequence[Mapping[str, Any]]) -> None:
    import wandb

    columns: list[Any] = list(records[0])
    run.log({"summary": wandb.Table(columns, [[record[name] for name in columns] for record in records])})
