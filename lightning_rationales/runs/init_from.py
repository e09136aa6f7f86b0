"""`init_from`: going on from an earlier model's weights and its split, with a fresh optimiser."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer
from torch import Tensor

from lightning_rationales.base_part import Part
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.modules.table import TableDataModule
from lightning_rationales.data.split_record import Content, SplitKeeper
from lightning_rationales.errors import require
from lightning_rationales.inference import TrainedModel
from lightning_rationales.inference.loading import find_model, run_of, split_record_of
from lightning_rationales.network.network import Network
from lightning_rationales.players import ClassChange, Player, Weights
from lightning_rationales.records import Task
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.storage.description import Description, build_model, describe, describe_parts, without_folders
from lightning_rationales.storage.export import read_weights
from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)

# Of the earlier model's training rows, in the new data.
_NEARLY_ALL, _TOO_FEW = 0.9, 0.5
_HINT = "Give the configs and flags that it was trained with. For a run, leaving out --config does that."
_FLAG = "--only_new_rows true (only_new_rows=True)"


@dataclass
class Earlier:
    """The model that a run goes on from. None of its code is run: only its weights are taken."""

    name: str
    description: Description
    tokenizer: Tokenizer
    weights: Mapping[str, Tensor]
    split: Mapping[str, Any] | None
    tables: Sequence[Path] = ()  # its run's source and then its corrections, if they are still there

    @classmethod
    def of(cls, source: str | Path | TrainedModel, data: RationaleDataModule) -> Self:
        if isinstance(source, TrainedModel):
            tokenizer, weights = source._vocabulary.tokenizer, source._model.state_dict()
            return cls("The earlier model", source._description, tokenizer, weights, source._split_record)
        require(not Path(source).is_file(), f"{source} is a file. init_from takes a run's folder, or a model's folder.")
        folder = find_model(source)
        if (path := run_of(folder)) is None:
            return cls(str(source), *read_weights(folder), split_record_of(folder))
        run = RunFolder(path)
        return cls(str(source), *read_weights(folder), run.split_record(data.encoder), _tables_of(run))

    @property
    def task(self) -> Task:
        return Task.from_dict(self.description["task"])

    def prepare(self, data: RationaleDataModule, only_new_rows: bool, resumes: bool) -> None:
        """Make the data keep to the earlier split and classes, and hold the earlier rows; or refuse it."""
        encoder = self.description["settings"]["encoder"]
        require(
            data.vocabulary.tokenizer.get_vocab() == self.tokenizer.get_vocab(),
            f"{self.name} was trained on another encoder. Set --model.encoder {encoder or 'null'}",
        )
        if self.split:
            data.keep_split(self.split)
        data.keep_task(self.task)
        if not only_new_rows:
            require(
                self.split or resumes,
                f"{self.name} has no record of the rows that it was trained on, so some could be among the test rows. "
                f"Go on from its run's folder; or, if it has seen none of these rows, pass {_FLAG}.",
            )
            require(
                self._brings_old_rows(data) or resumes,
                f"{data.source} lacks most of the rows that {self.name} was trained on, so it would forget them. "
                "Give the old table as --data.source, and the new rows as --data.corrections. "
                f"To train on these rows alone, pass {_FLAG}.",
            )
        for split in ("train", "val"):
            require(
                split in data.summary.splits or not self.split,
                f"{data.source} has no {split} examples once its rows are where {self.name} had them. "
                "Put them in one table with that run's other rows, or add new rows.",
            )

    def start(self, model: Rationalizer, data: RationaleDataModule) -> Rationalizer:
        """The model with the earlier weights. It is made again if it was not made for what the data's task now is."""
        require_same_backbones(model, self.description, self.weights, self.name)
        if model.task != data.task:
            given, model = model, build_model(describe(model), type(model), task=data.task)
            model.optimization = given.optimization
            take_weights(model, given.state_dict(), given.task.labels, "The model")
        lacking = take_weights(model, self.weights, self.task.labels, self.name)
        has_its_rows = self._share_of_rows_in(data) >= _NEARLY_ALL
        log.info("Going on from %s%s.", self.name, ", whose training rows are in the data" if has_its_rows else "")
        if lacking:
            log.warning("%s has no %s, so that starts afresh.", self.name, ".".join(lacking[0].split(".")[:-1]))
        for part in (module for module in model.modules() if isinstance(module, Part)):
            part.on_init_from(model, has_its_rows or bool(lacking))
        self._tell_of(data)
        return model

    def _brings_old_rows(self, data: RationaleDataModule) -> bool:
        """Whether the data has them, once the run's tables are added to it where they are needed."""
        if self.tables and isinstance(data, TableDataModule):
            source, *corrections = self.tables
            if data.source_path.resolve() == source or self._share_of_rows_in(data) < _TOO_FEW:
                data.add_to(source, corrections)
        return self._share_of_rows_in(data) >= _TOO_FEW

    def _share_of_rows_in(self, data: RationaleDataModule) -> float:
        trained = self.split["splits"].get("train") if self.split else None
        if not trained or "train" not in data.summary.splits:
            return 0.0
        keeper = SplitKeeper(self.split)
        rows = {keeper.content_of(example.text, example.query).row for example in data.examples("train")}
        trained_rows = {Content(*hashes.split()).row for hashes in trained}
        return len(rows & trained_rows) / len(trained_rows)

    def _tell_of(self, data: RationaleDataModule) -> None:
        task = data.task
        if corrections := getattr(data, "corrections", None):
            log.info("Training on %s, with the corrections in %s.", data.source, ", ".join(corrections))
        if new := [label for label in task.labels if label not in self.task.labels]:
            log.info("New classes: %s.", ", ".join(new))
        if absent := [label for label, rows in zip(task.labels, task.label_counts, strict=True) if not rows]:
            log.warning("No training row has the classes %s, so the model will unlearn them.", absent)


def _tables_of(run: RunFolder) -> list[Path]:
    settings = (run.read_config().get("data") or {}).get("init_args") or {}
    if "text_column" not in settings or not Path(settings["source"]).exists():
        return []
    paths = map(Path, [settings["source"], *(settings.get("corrections") or ())])
    return [path.resolve() for path in paths if path.exists()]


def require_same_backbones(model: Network, earlier: Description, weights: Mapping[str, Tensor], name: str) -> None:
    """Weights of one shape may still mean other things, as those of word and of character n-grams do."""
    present, earlier = without_folders(describe_parts(model)), without_folders(earlier)
    ours, theirs = (_names(one["predictor_backbone"] or one["backbone"]) for one in (present, earlier))
    require(ours == theirs, f"{name} predicts with {theirs}, and this model with {ours}. {_HINT}")
    if model.explainer is not None and _under("explainer.", weights):
        ours, theirs = _names(present["backbone"]), _names(earlier["backbone"])
        require(ours == theirs, f"{name} selects with {theirs}, and this model with {ours}. {_HINT}")


def _names(backbones: Any) -> str:
    names = []
    for part in backbones if isinstance(backbones, list) else [backbones]:
        # Less what is unset, as an argument is that an earlier release did not have.
        given = {key: value for key, value in part["init_args"].items() if value is not None and value is not False}
        arguments = ", ".join(f"{key}={value}" for key, value in sorted(given.items()))
        names.append(f"{part['class_path'].rpartition('.')[2]}({arguments})")
    return " + ".join(names)


def take_weights(model: Network, weights: Mapping[str, Tensor], labels: Sequence[str], name: str) -> list[str]:
    """Load the weights of a model with these `labels`. Returns the names of the explainer's weights that it lacks."""
    theirs = _carried_over(model, dict(weights), ClassChange(labels, model.task.labels))
    ours = model.state_dict()
    taken = {key: theirs[key] for key in ours if key in theirs and theirs[key].shape == ours[key].shape}
    untaken = [key for key in ours if key not in taken]
    for key in untaken:  # what only training uses may start afresh
        differs = key in theirs and key.startswith(("explainer.", "predictor."))
        require(not differs, f"{name} is another kind of model: its {key} differs in size. {_HINT}")
        require(not key.startswith("predictor."), f"{name} is another kind of model: it has no {key}. {_HINT}")
    model.load_state_dict(taken, strict=False)
    return [key for key in untaken if key.startswith("explainer.")]


def _carried_over(model: Network, weights: Weights, classes: ClassChange) -> Weights:
    for place, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Player) and (own := _under(f"{place}.", weights)):
            for key in own:
                del weights[f"{place}.{key}"]
            weights |= {f"{place}.{key}": tensor for key, tensor in module.carried_over(own, classes).items()}
    return weights


def _under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
