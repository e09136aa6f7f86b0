"""Finding, reading and stacking config files.

The stacking is ours, not jsonargparse's, which lets the arguments of a replaced class live on.
"""

import copy
import difflib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

import lightning_rationales
from lightning_rationales.errors import InputError, check_format, require
from lightning_rationales.files import read_text
from lightning_rationales.parts import PACKAGE

log = logging.getLogger(__name__)

Config = dict[str, Any]
FORMAT_VERSION = 1
BACKBONE_KEYS = ("model.backbone", "model.predictor_backbone")  # each a part, or a list of them
PART_KEYS = ("data", "model.sampler", "model.objective", "model.method", *BACKBONE_KEYS)
_MEMBER_KEY = re.compile(
    r"(?P<list>model\.(?:terms|backbone|predictor_backbone))\.(?P<name>[A-Z]\w*|\d+)(?:\.(?P<argument>.+))?"
)

TRAINER_DEFAULTS: Config = {
    "max_epochs": 10,
    "devices": 1,
    "gradient_clip_val": 1.0,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
# What every run starts from: Sparse IB on one device.
DEFAULTS: Config = {
    "model": {"sampler": "GumbelBernoulli", "objective": "KLPrior"},
    "trainer": TRAINER_DEFAULTS,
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


def read_in_order(paths: Sequence[Path]) -> list[Config]:
    """The configs, with each shipped recipe before the overlays, which it would otherwise undo."""
    ours = {path.resolve() for path in shipped().values()}
    given = [(path, read(path)) for path in paths]
    is_shipped_recipe = [path.resolve() in ours and is_recipe(config) for path, config in given]
    reordered = max((index + 1 for index, is_one in enumerate(is_shipped_recipe) if is_one), default=0)
    given[:reordered] = sorted(given[:reordered], key=lambda item: not is_recipe(item[1]))
    for (overlay_path, overlay), (path, config) in combinations(given, 2):
        is_undone = overlay_path.resolve() in ours and not is_recipe(overlay) and is_recipe(config)
        if is_undone and (undone := _differing(overlay, config)):
            log.warning("%s comes after %s, and undoes its %s.", path, overlay_path.stem, ", ".join(undone))
    return [config for _, config in given]


def is_recipe(config: Config) -> bool:
    data = config.get("data")
    return isinstance(data, str) or (isinstance(data, dict) and "class_path" in data)


def _differing(earlier: Config, later: Config) -> list[str]:
    keys = []
    for section in ("model", "trainer"):
        old, new = earlier.get(section) or {}, later.get(section) or {}
        keys += [f"{section}.{key}" for key in old if key in new and new[key] != old[key]]
    return keys


def assign(config: Config, key: str, value: Any) -> None:
    """Set a dotted key, such as `model.sampler.temperature` or `model.terms.Continuity.weight`.

    A mapping is merged in, a list replaces (or, as `key+`, extends), and a part whose class
    changes starts afresh.
    """
    value = copy.deepcopy(value)
    part = next((name for name in PART_KEYS if key == name or key.startswith(f"{name}.")), None)
    if member := _MEMBER_KEY.fullmatch(key):
        _assign_to_member(config, member["list"], member["name"], member["argument"], value)
    elif key.removesuffix("+") == "model.terms" or (key in BACKBONE_KEYS and isinstance(value, list)):
        _assign_plainly(config, key, None if value is None else _parts(value, key))
    elif part is not None:
        parent, name = _parent(config, part)
        argument = key.removeprefix(part).removeprefix(".")
        old = parent.get(name)
        if isinstance(old, list):
            require(
                argument in ("", "class_path"), f"{key}: {part} is a list. Name the member, as in {part}.0.{argument}."
            )
            old = None
        parent[name] = _merged_part(old, {argument: value} if argument else value, part)
    elif isinstance(value, dict) and (key in ("model", "trainer", "wandb")):
        for inner, setting in value.items():
            assign(config, f"{key}.{inner}", setting)
    else:
        _assign_plainly(config, key, value)


def addresses_a_part(key: str) -> bool:
    """Whether a key chooses a class or reaches into a list of parts, which only `assign` can do."""
    chooses = key.removesuffix(".class_path") in (*PART_KEYS, "model.terms", "model.terms+")
    return chooses or bool(_MEMBER_KEY.fullmatch(key))


def _assign_plainly(config: Config, key: str, value: Any) -> None:
    parent, name = _parent(config, key.removesuffix("+"))
    parent[name] = [*_listed(parent.get(name) or []), *_listed(value)] if key.endswith("+") else value


def _assign_to_member(config: Config, key: str, name: str, argument: str | None, value: Any) -> None:
    parent, last = _parent(config, key)
    members = _listed(parent.get(last) or [])
    matching = [i for i, part in enumerate(members) if name in (str(i), part["class_path"].rpartition(".")[2])]
    require(len(matching) == 1, f"{key} must hold exactly one part called {name}.")
    members[matching[0]] = _merged_part(members[matching[0]], {argument: value} if argument else value, key)


def _parts(value: Any, key: str) -> list[Config | None]:
    members = [_merged_part(None, member, key) for member in _listed(value)]
    require(all(part and "class_path" in part for part in members), f"Every one of {key} needs a class_path.")
    return members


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
