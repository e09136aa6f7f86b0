"""A comparison's folder: one command uses it at a time, and every run in it is what its row's label says."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_rationales.compare.rows import Job, Row
from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.origins import CODE

_OUTPUTS = ("table.md", "table.tex", "table.csv", "report.html", "plots")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    RunFolder(folder).make(exist_ok=True)
    is_a_comparisons = (folder / "costs.md").exists() or any(folder.glob("runs/*/seed-*"))
    if not is_a_comparisons:
        for name in _OUTPUTS:
            require(not (folder / name).exists(), f"{folder / name} is no comparison's. Choose another --run_dir.")
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another command is using {folder}. Let it end, or choose another --run_dir. --check only looks."
        ) from None
    with held:
        yield


def require_no_stale_runs(rows: Sequence[Row]) -> None:
    """Before the runs, and again before the tables, since anything may be edited while the runs go on."""
    stale = {job.folder.path: changes for row in rows for job in row.jobs if (changes := _changes(job))}
    what = " and ".join(dict.fromkeys(change for changes in stale.values() for change in changes))
    require(
        not stale,
        f"These runs cannot stand in their rows, as {what} changed: {', '.join(map(str, stale))}.\n"
        "They are left as they are. Move those folders away, and the same command makes them again; "
        "or undo the change; or choose another --run_dir.",
    )


def _changes(job: Job) -> list[str]:
    """What differs between the job and the run in its folder."""
    folder = job.folder
    if not (folder.metrics.exists() or folder.last.exists()):
        return []  # it starts afresh
    if not folder.was_made_by(job.setup.config, ignoring=("wandb",)):
        return ["the settings"]
    changes = [] if folder.data_hash in (None, job.setup.data().data_hash) else ["the data"]
    recorded = folder.origins
    for name, current in job.origins.items():
        is_known = name in recorded or name.startswith(CODE)  # code with no record cannot be taken on trust
        if is_known and recorded.get(name) != current:
            changes.append(name)
    return changes
