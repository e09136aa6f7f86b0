"""Finding, reading and stacking config files.

The stacking is ours, not jsonargparse's, which lets the arguments of a replaced class live on.
"""

import copy
import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

import lightning_rationales
from lightning_rationales.errors import InputError, check_format, require
from lightning_rationales.files import read_text
from lightning_rationales.parts import PACKAGE

Config = dict[str, Any]
FORMAT_VERSION = 1
PART_KEYS = ("data", "model.sampler", "model.objective")

# What every run starts from: Sparse IB on one device.
DEFAULTS: Config = {
    "model": {"sampler": "GumbelBernoulli", "objective": "KLPrior"},
    "trainer": {
        "max_epochs": 10,
        "devices": 1,
        "gradient_clip_val": 1.0,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 10,
        "enable_model_summary": False,
    },
}


class _Loader(yaml.SafeLoader):
    """Reads 5e-5 as a number, which YAML 1.1 does not."""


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
    check_format(config.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, f"The config {path}")
    return config


def stack(configs: Iterable[Mapping[str, Any]]) -> Config:
    """Later settings over earlier ones, from the defaults up."""
    stacked: Config = {}
    for config in (DEFAULTS, *configs):
        for key, value in config.items():
            assign(stacked, str(key), value)
    return stacked


def assign(config: Config, key: str, value: Any) -> None:
    """Set a dotted key, such as `model.sampler.temperature` or `model.terms.Continuity.weight`.

    A mapping is merged in, a list replaces (or, as `key+`, extends), and a part whose class
    changes starts afresh.
    """
    value = copy.deepcopy(value)
    part = next((name for name in PART_KEYS if key == name or key.startswith(f"{name}.")), None)
    if part is not None:
        parent, name = _parent(config, part)
        argument = key.removeprefix(part).removeprefix(".")
        parent[name] = _merged_part(parent.get(name), {argument: value} if argument else value, part)
    elif key.startswith("model.terms."):
        name, _, argument = key.removeprefix("model.terms.").partition(".")
        terms = config.get("model", {}).get("terms") or []
        matching = [i for i, term in enumerate(terms) if name in (str(i), term["class_path"].rpartition(".")[2])]
        require(len(matching) == 1, f"{key}: model.terms must hold exactly one term called {name}.")
        terms[matching[0]] = _merged_part(terms[matching[0]], {argument: value} if argument else value, key)
    elif isinstance(value, dict) and (key in ("model", "trainer", "wandb")):
        for inner, setting in value.items():
            assign(config, f"{key}.{inner}", setting)
    else:
        parent, name = _parent(config, key.removesuffix("+"))
        if key.startswith("model.terms") and value is not None:
            value = [_merged_part(None, term, key) for term in _listed(value)]
            require(
                all(term and "class_path" in term for term in value), "Every one of model.terms needs a class_path."
            )
        parent[name] = [*_listed(parent.get(name) or []), *_listed(value)] if key.endswith("+") else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parent(config: Config, key: str) -> tuple[Config, str]:
    *path, name = key.split(".")
    for step in path:
        if not isinstance(config.get(step), dict):
            config[step] = {}
        config = config[step]
    return config, name


def _merged_part(old: Config | None, new: Any, key: str) -> Config | None:
    if new is None:
        return None
    new = {"class_path": new} if isinstance(new, str) else new
    require(isinstance(new, dict), f"{key} must be a class name or a mapping, got {new!r}.")
    part = old or {"init_args": {}}
    if class_path := new.pop("class_path", None):
        class_path = _full_name(str(class_path), key)
        if part.setdefault("class_path", class_path) != class_path:
            part = {"class_path": class_path, "init_args": {}}
    arguments = new.pop("init_args", None) or {}
    require(isinstance(arguments, dict), f"{key}.init_args must be a mapping.")
    part["init_args"] |= {str(name).removeprefix("init_args."): v for name, v in (arguments | new).items()}
    return part


def _full_name(name: str, key: str) -> str:
    if "." in name:
        return name
    if name not in lightning_rationales.__all__:
        close = difflib.get_close_matches(name, lightning_rationales.__all__, n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]}?" if close else "See docs/configuration.md."
        raise InputError(f"{key}: no built-in class is called {name}. {hint} Name your own as my_module.{name}.")
    return f"{PACKAGE}.{name}"
