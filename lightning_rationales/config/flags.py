"""A command line as configs: those that it names, and one more for each flag that gives a setting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from lightning_rationales.config.files import Config
from lightning_rationales.config.stacking import PART_KEYS
from lightning_rationales.errors import require

_TAKES_A_NAME = re.compile(r"data\.\w*(column|sheet|source)")  # there, "None" may be a column or a sheet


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

    def get(self, key: str) -> Any:
        return dict(self.settings).get(key)

    def layers(self) -> list[Config]:
        """In order, but that a part's arguments wait for the flag that chooses its class, which would discard them."""
        chosen_at = {key.removesuffix(".class_path"): index for index, (key, _) in enumerate(self.settings)}
        turns = []
        for index, (key, value) in enumerate(self.settings):
            parts = (part for part in PART_KEYS if key.startswith(f"{part}.") and key != f"{part}.class_path")
            turn = max(index, chosen_at.get(next(parts, ""), index))
            turns.append((turn, turn > index, {key: value}))
        return [layer for *_, layer in sorted(turns, key=lambda entry: entry[:2])]
