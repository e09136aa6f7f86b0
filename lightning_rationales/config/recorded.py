"""The config that a run records: made from objects, and compared with another."""

import inspect
import json
import os
from collections.abc import Mapping
from typing import Any

from lightning_rationales import parts
from lightning_rationales.config.files import Config
from lightning_rationales.config.stacking import OPTIMISATION_KEYS
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.storage.description import describe_parts
from lightning_rationales.training.rationalizer import Rationalizer

_LEFT_OUT = object()


def config_of(
    model: Rationalizer, data: RationaleDataModule, others: Mapping[str, Any], trainer: Config, is_kept: bool
) -> Config:
    """The config that repeats a run made in Python. The trainer's objects, such as callbacks, are left out.

    If it `is_kept`, data or a model that it could not build again is refused.
    """
    seed = os.environ.get("PL_GLOBAL_SEED")
    settings = _plain(vars(model.settings))
    if model.optimization.interval is not None:
        settings["lr_scheduler_interval"] = model.optimization.interval
    return {
        "seed_everything": False if seed is None else int(seed),
        **_plain(others),
        "data": {"class_path": parts.class_path_of(type(data)), "init_args": _data_arguments(data, is_kept)},
        "model": (_of_subclass(model) if is_kept else {}) | settings | describe_parts(model, with_stored=False),
        **model.optimization.described(),
        "trainer": _plain(trainer),
    }


def _data_arguments(data: RationaleDataModule, is_kept: bool) -> Config:
    """Rows in memory are left out only where repeating the run would ask for them, and not take a default."""
    parameters = inspect.signature(type(data)).parameters
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    names = ["source", *required] if is_kept else parts.argument_names(data, skip={"encoder"})
    values = {name: getattr(data, name, _LEFT_OUT) for name in names}
    return parts.arguments_of(data, skip={"encoder", *(values.keys() - _plain(values).keys())})


def _of_subclass(model: Rationalizer) -> Config:
    kind = type(model)
    if kind is Rationalizer:
        return {}
    taken = inspect.signature(kind).parameters
    ours = {*inspect.signature(Rationalizer).parameters, *OPTIMISATION_KEYS, "lr_scheduler_interval"}
    require(
        "sampler" in taken or any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()),
        f"A config could not build {kind.__name__} again. Have it take **kwargs, and pass them on to Rationalizer.",
    )
    return {"class_path": parts.class_path_of(kind)} | parts.arguments_of(model, skip=ours)


def _plain(settings: Mapping[str, Any]) -> Config:
    def as_data(value: Any) -> Any:
        try:
            return json.loads(json.dumps(value, default=os.fspath))
        except TypeError:
            return _LEFT_OUT

    converted = {name: as_data(value) for name, value in settings.items()}
    return {name: value for name, value in converted.items() if value is not _LEFT_OUT}


def same_settings(saved: Config, current: Config) -> bool:
    """Equal, where a setting that did not exist when `saved` was written must be at its default."""
    model = {"class_path": None} | _defaults(Rationalizer, current["model"]) | (saved.get("model") or {})
    saved = dict.fromkeys(OPTIMISATION_KEYS) | saved | {"model": model}
    return _same(saved, current)


def _same(saved: Any, current: Any) -> bool:
    if isinstance(saved, list) and isinstance(current, list):
        return len(saved) == len(current) and all(map(_same, saved, current))
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return bool(saved == current)
    if "init_args" in current and saved.get("class_path") == current["class_path"]:
        added = {name: value for name, value in current["init_args"].items() if name not in saved.get("init_args", {})}
        defaults = _defaults(parts.class_of(current["class_path"], object), added) if added else {}
        saved = saved | {"init_args": defaults | saved.get("init_args", {})}
    return all(_same(value, current.get(key)) for key, value in saved.items())


def _defaults(kind: type, wanted: Mapping[str, Any]) -> Config:
    parameters = inspect.signature(kind).parameters
    return _plain({name: parameter.default for name, parameter in parameters.items() if name in wanted})
