"""A command line as configs: those that it names, and one more for each flag that gives a setting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lightning_rationales.config import files, stacking
from lightning_rationales.config.files import Config
from lightning_rationales.config.stacking import PART_KEYS
from lightning_rationales.errors import require

_TAKES_A_NAME = re.compile(r"data\.\w*(column|sheet|source)")  # there, "None" may be a column or a sheet
_TRUST = "--trust_code"  # a switch and no setting, so that no stored config can give it


@dataclass
class CommandLine:
    """The configs and flags of a command, stacked."""

    name: str  # for the run's folder
    stacked: Config
    requests: list[str]  # as in `Flags`
    run: Path | None = None  # the folder of the run whose config.yaml was given

    @classmethod
    def of(cls, arguments: Sequence[str], defaults: Sequence[Config] = ()) -> Self:
        flags = Flags.of(arguments)
        given = [(path, files.read(path)) for path in map(files.find, flags.configs)]
        runs = [path.parent for path, _ in given if path.name == "config.yaml"]
        if not any(stacking.is_recipe(config) for _, config in given):
            given = _config_to_go_on_with(flags) + given
        stacked = stacking.stack([*defaults, *stacking.in_order(given), *flags.layers()])
        requests = [word for word in flags.requests if word != _TRUST]
        return cls(_run_name(given), stacked, requests, runs[-1] if runs else None)


@dataclass
class Flags:
    configs: list[str] = field(default_factory=list)  # the values of --config
    settings: list[tuple[str, str | None]] = field(default_factory=list)  # keys and their text, in the order given
    requests: list[str] = field(default_factory=list)  # what gives no setting a value: --help, --print_config, switches

    @classmethod
    def of(cls, arguments: Sequence[str]) -> Self:
        flags, rest = cls(), list(arguments)
        while rest:
            argument = rest.pop(0)
            flag, equals, value = argument.partition("=")
            key = "config" if flag == "-c" else flag.removeprefix("--")
            is_setting = key != flag and key != "print_config" and key.rpartition(".")[2] != "help"
            has_value = equals or (rest and rest[0] != "-c" and not rest[0].startswith("--"))
            require(has_value or key != "config", "--config needs a file or a name.")
            if not (is_setting and has_value):
                flags.requests.append(argument)
                continue
            value = value if equals else rest.pop(0)
            if key == "config":
                flags.configs.append(value)
            else:
                is_null = value == "null" or (value == "None" and not _TAKES_A_NAME.match(key))
                flags.settings.append((key.replace("-", "_"), None if is_null else value))
        return flags

    def layers(self) -> list[Config]:
        """In order, but that a part's arguments wait for the flag that chooses its class, which would discard them."""
        chosen_at = {key.removesuffix(".class_path"): index for index, (key, _) in enumerate(self.settings)}
        turns = []
        for index, (key, value) in enumerate(self.settings):
            parts = (part for part in PART_KEYS if key.startswith(f"{part}.") and key != f"{part}.class_path")
            turn = max(index, chosen_at.get(next(parts, ""), index))
            turns.append((turn, turn > index, {key: value}))
        return [layer for *_, layer in sorted(turns, key=lambda entry: entry[:2])]


def _config_to_go_on_with(flags: Flags) -> list[tuple[Path, Config]]:
    """That of the run which `--init_from` names, less where it logged to: the new data may be private."""
    init_from = dict(flags.settings).get("init_from")
    if init_from is None or not (path := Path(init_from, "config.yaml").expanduser()).is_file():
        return []
    config = files.read(path)
    config.pop("wandb", None)
    config.pop("only_new_rows", None)  # it spoke of that run's data
    (config.get("data") or {}).get("init_args", {}).pop("corrections", None)  # they go with that run's source
    config.get("trainer", {}).pop("logger", None)
    if _TRUST not in flags.requests:
        stacking.require_trusted(config, path)
    return [(path, config)]


def _run_name(given: Sequence[tuple[Path, Config]]) -> str:
    recipes = [path for path, config in given if stacking.is_recipe(config)]
    first = next(iter(recipes or [path for path, _ in given]), Path("run"))
    if first.stem == "config":  # a run's own: keep its recipe's name
        return first.resolve().parents[1].name or first.stem
    return first.stem
