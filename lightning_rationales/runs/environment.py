"""What a run was made with: packages, hardware, and all that its config only names, which can change behind it."""

import ast
import hashlib
import importlib.util
import os
import platform
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

import lightning_rationales
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.files import digest
from lightning_rationales.parts import PACKAGE
from lightning_rationales.training.rationalizer import Rationalizer

_PACKAGES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numba", "numpy", "sentencex")
CODE = "the code of "
_NAMES_A_MODEL = ("encoder", "classifier", "init_from")
_LIBRARIES = {PACKAGE, "torch", "pytorch_lightning", *sys.stdlib_module_names}  # environment.json has their versions
_Import = ast.Import | ast.ImportFrom


def describe_environment(data: RationaleDataModule, model: Rationalizer) -> dict[str, Any]:
    """Call it before training, while the encoder still has its pretrained weights."""
    encoder = hashlib.sha256(data.vocabulary.tokenizer.to_str().encode())
    for weights in model.predictor.encoder.state_dict().values():
        encoder.update(weights.cpu().contiguous().numpy())
    return {
        "packages": {"python": platform.python_version(), "lightning-rationales": lightning_rationales.__version__}
        | {name: version(name) for name in _PACKAGES},
        "git_commit": {"library": _commit(Path(lightning_rationales.__file__).parent), "work": _commit(Path.cwd())},
        "hardware": {
            "platform": platform.platform(),
            "processor": _processor(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        },
        "data_sha256": data.data_hash,
        "encoder_sha256": encoder.hexdigest(),
    }


def _commit(folder: Path) -> str | None:
    if "site-packages" in folder.parts:  # an enclosing repository would be someone else's
        return None
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    return None


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def peak_memory_gb() -> float | None:
    """The process's peak resident memory. On Linux it is at least that of the process that started it."""
    if sys.platform == "win32":
        return None
    import resource

    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_a_unit / 1e9


def origins_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Hashes of the user's own code, the encoders and other files, under the words that name each in a message."""
    found = {}
    for key, value in _texts({name: section for name, section in config.items() if name != "wandb"}):
        if key == "class_path":
            found[CODE + value] = _code_hash(value)
        elif key in _NAMES_A_MODEL:
            found[f"the model {value}"] = _model_hash(value)
    for key, value in _texts(config.get("model")):
        if key not in _NAMES_A_MODEL and os.path.isfile(value):  # noqa: PTH113 (Path's raises on a long text)
            found[f"the file {value}"] = digest([Path(value)])
    return {name: value for name, value in found.items() if value is not None}


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in a config, with its own key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, name)


def _model_hash(name: str) -> str | None:
    """Of a folder's files, less its notes; or the commit that the Hub's cache holds."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder / "model" if (folder / "model").is_dir() else folder  # a run's other files may be rewritten
        files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".md")
        shown = sorted(path for path in files if not path.relative_to(folder).as_posix().startswith("."))
        return _files_hash(tuple((path, path.stat().st_ctime_ns, path.stat().st_mtime_ns) for path in shown))
    try:
        cached = try_to_load_from_cache(name, "config.json")
    except HFValidationError:
        return None
    return Path(cached).parent.name if isinstance(cached, str) else None


@cache
def _files_hash(stamps: tuple[tuple[Path, int, int], ...]) -> str:
    """Each file comes with its times, so that the rows of a comparison read an unchanged encoder only once."""
    return digest(path for path, *_ in stamps)


def _code_hash(class_path: str) -> str | None:
    """Of the statements that the class depends on. Comments, layout and unrelated classes may change freely."""
    module, _, name = class_path.rpartition(".")
    if not module or module.partition(".")[0] in _LIBRARIES:
        return None
    statements = list(_statements(module, name, module.partition(".")[0], set()))
    return hashlib.sha256("\n".join(statements).encode()).hexdigest() if statements else None


def _statements(module: str, name: str, package: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """Those of a module that a name in it needs (all of them, for `*`), and then those that they import."""
    path = _source_file(module, package)
    if path is None or (module, name) in seen:
        return
    seen.add((module, name))
    body = ast.parse(path.read_bytes(), path).body
    needed = body if name == "*" else _needed_for(name, body)
    yield from map(ast.unparse, needed)
    parent = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in (node for statement in needed for node in ast.walk(statement) if isinstance(node, _Import)):
        for alias in node.names:
            if isinstance(node, ast.Import):
                yield from _statements(alias.name, "*", package, seen)
                continue
            with suppress(ImportError):  # a relative import outside a package, which the module must have caught
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
                yield from _statements(source, alias.name, package, seen)
                yield from _statements(f"{source}.{alias.name}", "*", package, seen)  # it may be a module


def _needed_for(name: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """A definition or an import counts only if something needed uses it. Any other statement may have effects."""
    used: set[str] = set()
    wanted = {name}
    while True:
        needed = [statement for statement in body if not _defined_by(statement) or _defined_by(statement) & used]
        wanted |= {node.id for statement in needed for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if wanted == used:
            return needed
        used = set(wanted)


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _Import):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names} - {"*"}
    return {statement.name} if isinstance(statement, ast.ClassDef | ast.FunctionDef) else set()


def _source_file(module: str, package: str) -> Path | None:
    """That of a module in the class's own package, or outside the installed ones. Nothing is imported to find it."""
    top, *rest = module.split(".")
    spec = sys.modules[top].__spec__ if top in sys.modules else importlib.util.find_spec(top)
    if spec is None or top in _LIBRARIES or top == "__main__":
        return None
    if spec.submodule_search_locations is None:
        paths = [] if rest else [Path(spec.origin or "")]
    else:
        stems = [Path(folder, *rest) for folder in spec.submodule_search_locations]
        paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    path = next((path for path in paths if path.suffix == ".py" and path.is_file()), None)
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    return path if path and (top == package or not any(map(path.is_relative_to, installed))) else None
