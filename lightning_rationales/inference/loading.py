"""Finding a stored model, and what its run knows of it."""

import json
from pathlib import Path
from typing import Any

import torch
import yaml

from lightning_rationales.data.split_record import remembered
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_text
from lightning_rationales.inference import hub
from lightning_rationales.inference.trained import TrainedModel, run_of
from lightning_rationales.network.network import Network
from lightning_rationales.network.post_hoc import PostHocNetwork
from lightning_rationales.players.classifier import Classifier
from lightning_rationales.storage.checkpoints import read_for_prediction
from lightning_rationales.storage.export import DESCRIPTION, WEIGHTS, read_export


def load(
    path: str | Path,
    device: str | torch.device = "cpu",
    *,
    trust_code: bool = False,
    revision: str | None = None,
    token: str | None = None,
    classifier: Any = None,
) -> TrainedModel:
    """Load a model from a folder or a checkpoint, which needs no network, or from the Hugging Face Hub.

    Args:
        path: A run's folder; a model's, wherever it has been moved; a checkpoint; or "user/name" on the Hub.
        device: Where to run it, such as "cuda".
        trust_code: Allow the import of a part that is not built in, which runs its module.
        revision: A branch, a tag or a commit on the Hub.
        token: For a private model on the Hub. None means that of `hf auth login`.
        classifier: For what `fit_explainer` made, the classifier that it explains. None means the one that it names.
    """
    if (checkpoint := Path(path).expanduser()).is_file():
        model, tokenizer, description = read_for_prediction(checkpoint, trust_code)
        folder = checkpoint.resolve().parent.parent / "model"  # where a run's checkpoint has its export
    else:
        folder = find_model(path, revision, token)
        model, tokenizer, description = read_export(folder, trust_code)
    require(model.sampler.reads_gold != "always", f"{path} selects the gold rationale, which new text does not have.")
    if isinstance(model, PostHocNetwork):
        model.classifier = _classifier(classifier, description["classifier"], model.task.labels, folder)
    else:
        require(classifier is None, f"{path} predicts by itself. A classifier is for what fit_explainer made.")
    if "table" not in description:  # the first release kept it only in the run's config
        data = _of_run(folder, "config.yaml").get("data") or {}
        description["table"] = vars(Layout.of(data.get("init_args") or {}))
    return TrainedModel(moved_to(model, device), Vocabulary(tokenizer), description, split_record_of(folder))


def _classifier(given: Any, stored: dict[str, Any], labels: tuple[str, ...], folder: Path) -> Classifier:
    """The one that is given; or that on the Hub, as it was; or the folder that the run's config names."""
    is_found = given is None
    if is_found:
        given = stored["name"] or _of_run(folder, "config.yaml").get("model", {}).get("classifier")
    require(
        given is not None,
        f"{folder} explains a classifier that is not stored with it. Pass that as classifier=, or as --classifier.",
    )
    classifier = Classifier(given, labels, stored["revision"] if is_found else None, stored["max_characters"])
    require(
        not is_found or classifier.checksum == stored["checksum"],
        f"{given} has other weights than the classifier that {folder} explains. Pass that one as classifier=.",
    )
    own, earlier = classifier.own_classes, stored["own_classes"]
    require(not (own and earlier) or own == earlier, f"{folder} explains a classifier of {earlier}, not of {own}.")
    return classifier


def find_model(path: str | Path, revision: str | None = None, token: str | None = None) -> Path:
    """The folder of the model's files."""
    if name := hub.hub_name(path):
        return hub.download(name, revision, token)
    folder = Path(path).expanduser()
    could_be_remote = len(folder.parts) == 2 and not folder.is_absolute() and not folder.exists()
    hint = f" For a model on the Hugging Face Hub, write {hub.PREFIX}{folder}." if could_be_remote else ""
    require(folder.is_dir(), f"{folder}: no such folder. Give a run's folder, or its model folder.{hint}")
    require(revision is None, f"{folder} is a folder, and revision is for a model on the Hugging Face Hub.")
    return folder / "model" if not (folder / DESCRIPTION).exists() and (folder / "model").is_dir() else folder


def split_record_of(model_folder: Path) -> dict[str, Any] | None:
    """It stays with the run, or in the cache: its hashes would tell whether a given text was trained on."""
    return _of_run(model_folder, "split.json") or remembered(model_folder / WEIGHTS)


def _of_run(model_folder: Path, name: str) -> dict[str, Any]:
    run = run_of(model_folder)
    if run is None or not (path := run / name).is_file():
        return {}
    try:
        found = (json.loads if path.suffix == ".json" else yaml.safe_load)(read_text(path))
    except (json.JSONDecodeError, yaml.YAMLError):
        found = None
    require(isinstance(found, dict), f"{path} is damaged. To use the model without its run, copy its folder elsewhere.")
    return found


def moved_to(model: Network, device: str | torch.device) -> Network:
    try:
        return model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
