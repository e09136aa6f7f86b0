"""What each job asks of the cluster, in sbatch's own words."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lightning_rationales.errors import InputError, require

_DEFAULT_TIME = "2:00:00"
_LEAST_MINUTES = 3  # a job is told to stop up to two and a half minutes before its limit
_OPTION = re.compile(r"(?P<name>[a-z][\w-]+)(=(?P<value>.+))?")
_TIME = re.compile(r"((?P<days>\d+)-)?(?P<clock>\d+(:\d+){0,2})")
_RESERVED = {
    "the runs are the array, and --jobs says how many go on at a time": ("array", "array-parallelism"),
    "each run is one task on one node": ("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    "each run's log is beside its folder": ("output", "error", "open-mode"),
    "a job could not be requeued": ("signal", "no-requeue"),
    "the jobs could not be followed": ("clusters", "parsable", "quiet", "test-only", "wait", "wrap"),
}


@dataclass(frozen=True)
class Request:
    minutes: int
    options: dict[str, str | bool]  # all but the time; True for one that takes no value


def read_request(items: Sequence[str]) -> Request:
    """Which names there are is left to sbatch, as they differ between its versions and sites."""
    options: dict[str, str | bool] = {}
    for item in items:
        match = _OPTION.fullmatch(item)
        if match is None:
            raise InputError(f"--sbatch {item!r}: expected sbatch's long name and a value, such as partition=gpu.")
        name = match["name"].replace("_", "-")
        for reason, names in _RESERVED.items():
            require(name not in names, f"--sbatch cannot set {name}: {reason}.")
        options[name] = match["value"] or True
    return Request(_minutes(str(options.pop("time", _DEFAULT_TIME))), options)


def _minutes(time: str) -> int:
    match = _TIME.fullmatch(time)
    if match is None:
        raise InputError(f"--sbatch time={time}: expected minutes, hours:minutes:seconds or days-hours.")
    numbers = [int(number) for number in match["clock"].split(":")]
    begins_with_hours = match["days"] is not None or len(numbers) == 3
    units = (3600, 60, 1) if begins_with_hours else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    minutes = int(match["days"] or 0) * 24 * 60 + math.ceil(seconds / 60)
    require(
        minutes >= _LEAST_MINUTES,
        f"--sbatch time={time} is {minutes} min, and a job needs {_LEAST_MINUTES} or more. Two hours are 2:00:00.",
    )
    return minutes
