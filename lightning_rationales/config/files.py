"""Finding and reading config files."""

import re
from pathlib import Path
from typing import Any

import yaml

import lightning_rationales
from lightning_rationales.errors import InputError, check_format, require
from lightning_rationales.files import read_text
from lightning_rationales.storage.migrations import arguments_from_2

Config = dict[str, Any]
FORMAT_VERSION = 2
_MERGE_KEY = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """Reads 5e-5 as a number and every key as it is written, and refuses a key that stands twice."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag == _MERGE_KEY:
                continue
            if key.value in first_lines:
                problem = f"the key {key.value} is on line {first_lines[key.value]} already"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            first_lines[key.value] = key.start_mark.line + 1
            key.tag = self.DEFAULT_SCALAR_TAG  # or `on` and `yes` would both be True
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        raise InputError(f"{place}: not valid YAML ({getattr(error, 'problem', error)}).") from None


def shipped() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    package = Path(lightning_rationales.__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    paths = sorted(folder.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find(name: str, near: Path | None = None, but_not: Path | None = None) -> Path:
    """A file, beside `near` or from the current folder, or else a shipped config."""
    for path in ([near / name] if near else []) + [Path(name).expanduser()]:
        if path.is_file() and not (but_not and path.samefile(but_not)):
            return path
    known, stem = shipped(), name.removeprefix("configs/").removesuffix(".yaml")
    for candidate in (stem, f"methods/{stem}", f"compare/{stem}"):
        if candidate in known:
            return known[candidate]
    raise InputError(f"{name}: no such config file, and no shipped config of that name. See `lr-cli configs`.")


def read(path: Path) -> Config:
    config = parse_yaml(read_text(path), path)
    config = {} if config is None else config
    require(isinstance(config, dict), f"{path}: expected a mapping of settings.")
    version = config.pop("format_version", FORMAT_VERSION)
    check_format(version, FORMAT_VERSION, f"The config {path}")
    is_recorded = {"patience", "data", "model", "trainer"} <= set(config)  # by a run, and not written by hand
    if version == 1 and is_recorded:  # so that it does today what it did under release 0.1.0
        config["model"] = arguments_from_2(config["model"])
    return config
