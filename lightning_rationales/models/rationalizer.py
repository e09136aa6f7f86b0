"""The LightningModule: select a rationale, then predict from it alone."""

import copy
import inspect
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.errors import check_format, require
from lightning_rationales.masks import budget_for
from lightning_rationales.metrics.metric import RationaleScores
from lightning_rationales.metrics.scoring import AOPC_THRESHOLDS
from lightning_rationales.models import probes
from lightning_rationales.models.checkpoints import CHECKPOINT_KEY, FORMAT_VERSION, read_checkpoint
from lightning_rationales.models.encoder import Encoder, encoder_config
from lightning_rationales.models.explainer import Explainer
from lightning_rationales.models.health import CollapseWatch, require_finite
from lightning_rationales.models.optimisation import linear_schedule, parameter_groups
from lightning_rationales.models.predictions import to_predictions
from lightning_rationales.models.predictor import Predictor
from lightning_rationales.models.settings import check_gold, check_settings
from lightning_rationales.models.targets import ClassWeights, target_for
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.records import Batch, Prediction, Selection, Step, Task, UnitScores
from lightning_rationales.samplers import GumbelBernoulli, MaskSampler

log = logging.getLogger(__name__)


class Rationalizer(LightningModule):
    """An explainer scores the units, a sampler selects some, and a predictor reads only those.

    Args:
        task: The DataModule's `task`.
        encoder: A BERT-like encoder: its name on the Hugging Face Hub, or its folder.
        sampler: How units are selected. None means `GumbelBernoulli`.
        objective: The penalty on how much is selected. None means none: Task Only.
        terms: Further losses, such as `Continuity`, `Supervision` and `Agreement`.
        sparsity: The share of the units to select, π.
        budget: A number of units to select. When set, it takes the place of `sparsity`.
        pooling: A unit's features: the states of its first and last piece, or the mean of all.
        predictor_pooling: What the predictor's head reads: the first token, or the gated mean.
        position_bias: Add to each logit a learned function of the unit's place in the window.
        sentence_weight: With word units, how far each logit is pulled to its sentence's mean, from 0 to 1.
        shared_encoder: Use one encoder for both halves, trained at `explainer_lr`.
        close_gaps: Number the selected pieces consecutively, which hides from the predictor where
            they stood. None means only under the `whole` window, which needs it.
        frozen_explainer_layers: Freeze the explainer's embeddings and this many of its lowest layers.
        frozen_predictor_layers: The same for the predictor.
        dropout: The encoder's dropout rate outside attention. None keeps its own.
        attention_dropout: The encoder's attention dropout. None keeps its own; 0 is much faster on a CPU.
        explainer_lr: Adam's learning rate for the explainer's encoder.
        predictor_lr: The same for the predictor's encoder.
        head_lr: The same for the two heads, and for the parameters of the sampler, objective and terms.
        embedding_lr: The same for the word embeddings. None means the rate of their encoder.
        predictor_slowdown: Divides the learning rates of the predictor's encoder.
        lr_schedule: `linear` warms up over the first 5% of the steps, and then falls to 0 at the last.
        weight_decay: Decoupled weight decay.
        class_weights: `balanced`, `equal`, or a weight for each label. `auto` is `balanced` for tables.
        label_smoothing: The share of each training label that is spread evenly over the classes.
        aopc_thresholds: The shares of top-ranked units for AOPC. Each costs two predictor passes at test.
        saved_encoder: A stored encoder configuration, to build it without its pretrained weights.
    """

    def __init__(
        self,
        task: Task,
        encoder: str = DEFAULT_ENCODER,
        sampler: MaskSampler | None = None,
        objective: SparsityObjective | None = None,
        terms: list[LossTerm] | None = None,
        *,
        sparsity: float = 0.2,
        budget: int | None = None,
        pooling: Literal["first_last", "mean"] = "first_last",
        predictor_pooling: Literal["cls", "mean"] = "cls",
        position_bias: bool = False,
        sentence_weight: float = 0.0,
        shared_encoder: bool = False,
        close_gaps: bool | None = None,
        frozen_explainer_layers: int | None = None,
        frozen_predictor_layers: int | None = None,
        dropout: float | None = None,
        attention_dropout: float | None = None,
        explainer_lr: float = 5e-5,
        predictor_lr: float = 5e-5,
        head_lr: float = 5e-5,
        embedding_lr: float | None = None,
        predictor_slowdown: float = 1.0,
        lr_schedule: Literal["constant", "linear"] = "constant",
        weight_decay: float = 0.0,
        class_weights: ClassWeights = "auto",
        label_smoothing: float = 0.0,
        aopc_thresholds: Sequence[float] = AOPC_THRESHOLDS,
        saved_encoder: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        encoder = str(encoder)
        given = locals()
        self.settings = {name: given[name] for name in _SETTINGS}
        self.task = task
        self.sampler = GumbelBernoulli() if sampler is None else sampler
        self.objective = objective
        self.terms: Any = nn.ModuleList(terms)
        self.target = target_for(task, class_weights, label_smoothing)
        check_settings(self.settings, task)
        self._described_parts()  # a part that cannot be saved should fail now, not after an epoch

        config = encoder_config(encoder, saved_encoder, dropout, attention_dropout)
        reader = Encoder(config, encoder if saved_encoder is None else None)
        require(
            task.reading.max_length <= reader.max_length,
            f"{encoder} reads at most {reader.max_length} pieces: set data.max_length to that or less.",
        )
        self.explainer = None
        if self.sampler.needs_explainer:
            own = reader if shared_encoder else copy.deepcopy(reader)
            self.explainer = Explainer(own, pooling, position_bias, sentence_weight)
            if frozen_explainer_layers is not None:
                self.explainer.encoder.freeze(frozen_explainer_layers)
        if frozen_predictor_layers is not None:
            reader.freeze(frozen_predictor_layers)
        closed = task.reading.window == "whole" if close_gaps is None else close_gaps
        self.predictor = Predictor(reader, self.target.size, predictor_pooling, closed, task.reading.max_length)
        self.sampler.setup(self.explainer.feature_size if self.explainer else 0)

        self._scores = RationaleScores(task.constant)
        self._watch = CollapseWatch()
        self._seed = torch.initial_seed()

    # The forward passes

    def score_units(self, batch: Batch, sparsity: float | None = None) -> UnitScores:
        """The explainer's scores, with the budget that the settings, or else `sparsity`, allow."""
        valid = batch.unit_sizes > 0
        if self.explainer is None:
            logits = torch.zeros_like(valid, dtype=torch.float32)
            features = logits.new_zeros(*valid.shape, 0)
        else:
            logits, features = self.explainer(batch)
            require_finite({"the explainer's scores": logits}, self._moment())
        counts = valid.sum(-1)
        if sparsity is None and self.settings["budget"] is not None:
            budget = counts.clamp(max=self.settings["budget"])
            shares = budget / counts.clamp(min=1)
        else:
            sparsity = sparsity or self.settings["sparsity"]
            budget, shares = (budget_for(sparsity, counts), torch.full_like(counts, sparsity, dtype=torch.float32))
        scores = UnitScores(logits, valid, features, shares, budget, batch.seeds)
        if self.sampler.reads_gold == "always" or (self.sampler.reads_gold == "training" and self.training):
            return replace(scores, gold=batch.gold, has_gold=batch.has_gold)
        return scores

    def predict_from(self, batch: Batch, mask: Tensor, ranking: Tensor | None = None) -> Tensor:
        """The predictor's output under a mask `[batch, units]`: class logits, or values in 0..1."""
        ranking = mask.detach() if ranking is None else ranking
        return self.target(self.predictor(batch, mask, ranking, self.sampler.needs_gradient_at_zero))

    def forward(self, batch: Batch, sparsity: float | None = None) -> tuple[UnitScores, Selection, Tensor]:
        """The scores, the decoded selection as the predictor read it, and the predictor's output."""
        scores = self.score_units(batch, sparsity)
        selection = self.sampler.decode(scores)
        mask = selection.mask.float() * self.predictor.readable(batch, selection.mask, selection.probs)
        return scores, Selection(mask, selection.probs), self.predict_from(batch, mask, selection.probs)

    def losses(self, batch: Batch) -> tuple[dict[str, Tensor], Step]:
        """Each named part of the training loss, for each sample of each example."""
        samples = self.sampler.num_samples
        scores = self.score_units(batch).repeat(samples)
        selection = self.sampler.sample(scores)
        gold, has_gold, targets = (
            tensor.repeat_interleave(samples, dim=0) for tensor in (batch.gold, batch.has_gold, batch.targets)
        )

        def predict(mask: Tensor) -> Tensor:
            return self.predict_from(batch, mask.float(), selection.probs.detach())

        def task_loss(output: Tensor) -> Tensor:
            return self.target.loss(output, targets)

        step = Step(scores, selection, gold, has_gold, predict(selection.mask), predict, task_loss)
        cost = task_loss(step.output)
        penalty = torch.zeros_like(cost) if self.objective is None else self.objective(selection, scores)
        if any(term.replaces_objective for term in self.terms):
            penalty = penalty * ~has_gold
        losses = {"task": cost, "sparsity": penalty, "surrogate": self.sampler.surrogate_loss(selection, cost.detach())}
        for term in self.terms:
            name = type(term).__name__.lower()
            losses[name] = losses.get(name, 0) + term(step)
        return losses, step

    # Training

    def setup(self, stage: str) -> None:
        check_gold(self.sampler, self.terms, self.task, stage)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        explainer = None if self.explainer is None else self.explainer.encoder
        groups = parameter_groups(self, explainer, self.predictor.encoder, self.settings)
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not (self._trainer and "mixed" in self.trainer.precision)
        optimizer = torch.optim.AdamW(groups, weight_decay=self.settings["weight_decay"], fused=fused)
        if self.settings["lr_schedule"] == "constant":
            return optimizer
        schedule = linear_schedule(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_epoch_start(self) -> None:
        # Checkpoints hold no random state, and every rank starts from the same seed.
        entropy = np.random.SeedSequence([self._seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        losses, step = self.losses(batch)
        causes = {"the sampler's mask": step.selection.mask, "the predictor's output": step.output}
        require_finite(causes | {f"the {name} loss": loss for name, loss in losses.items()}, self._moment())
        means = {f"train/{name}_loss": loss.mean() for name, loss in losses.items()}
        loss = torch.stack(list(means.values())).sum()
        kept = step.scores.mean(step.selection.mask.detach()).mean()
        self._watch.see_training(kept.item(), step.scores.sparsity.mean().item())
        shown = {"train/task_loss": means.pop("train/task_loss"), "train/kept": kept}
        for values, prog_bar in ((shown, True), (means | {"train/loss": loss}, False)):
            self.log_dict(values, prog_bar=prog_bar, batch_size=len(batch))
        return loss

    def _moment(self) -> str:
        return f"at epoch {self.current_epoch}, step {self.global_step}" if self._trainer else "the model"

    # Evaluation

    def predict(self, batch: Batch, sparsity: float | None = None) -> list[Prediction]:
        """A prediction for each example, in the coordinates of its original text."""
        _, selection, output = self(batch, sparsity)
        return to_predictions(batch, selection, self.target.answers(output), self.task.reading.unit)

    def _evaluate(self, batch: Batch, aopc_thresholds: Sequence[float]) -> list[Prediction]:
        if batch.is_filler:
            return []
        scores, selection, output = self(batch)
        require_finite({"the predictor's output": output}, self._moment())
        predictions = to_predictions(batch, selection, self.target.answers(output), self.task.reading.unit)
        if self.trainer.state.fn == "fit":
            self._watch.see_validation(scores, output)
        else:
            if not self.task.is_regression:
                probes.add_faithfulness(
                    predictions,
                    selection,
                    scores.valid,
                    lambda mask: self.target.answers(self.predict_from(batch, mask, selection.probs)),
                    aopc_thresholds,
                )
            if self.sampler.needs_explainer and self.sampler.reads_gold == "never":
                probes.add_sampled_shares(predictions, self.sampler, scores)
        self._scores.update(batch.examples, predictions)
        return predictions

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        return {"predictions": self._evaluate(batch, ())}

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        return {"predictions": self._evaluate(batch, self.settings["aopc_thresholds"])}

    def predict_step(self, batch: Batch, batch_index: int) -> list[Prediction]:
        return [] if batch.is_filler else self.predict(batch)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn == "fit":
            faults = self._watch.report(self._scores.totals(), self.sampler.needs_explainer)
            if self.trainer.is_global_zero and not self.trainer.sanity_checking:
                for fault in faults:
                    log.warning("Epoch %d: %s", self.current_epoch, fault)
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self._scores.update([], [])  # a rank may have seen only filler
        for name, value in self._scores.compute().items():
            key = f"{split}/{name}"
            self.log(key, value, prog_bar=key == self.task.monitor, reduce_fx="max", sync_dist=True)
        self._scores.reset()

    # Saving and loading

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as plain data."""
        described = {
            "format_version": FORMAT_VERSION,
            "task": asdict(self.task),
            "settings": self.settings,
            "encoder_config": self.predictor.encoder.saved_config(),
        }
        return json.loads(json.dumps(described | self._described_parts()))

    def _described_parts(self) -> dict[str, Any]:
        return {
            "sampler": parts.describe(self.sampler),
            "objective": None if self.objective is None else parts.describe(self.objective),
            "terms": [parts.describe(term) for term in self.terms],
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], **overrides: Any) -> Self:
        """A model with untrained weights. It imports the modules that the description names."""
        objective = description["objective"]
        arguments = description["settings"] | {
            "task": Task.from_dict(description["task"]),
            "sampler": parts.build(description["sampler"], MaskSampler),
            "objective": objective and parts.build(objective, SparsityObjective),
            "terms": [parts.build(term, LossTerm) for term in description["terms"]],
            "saved_encoder": description["encoder_config"],
        }
        return cls(**arguments | overrides)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool = True,
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """The model in a checkpoint, with its own parts and settings, unless `overrides` change them.

        It needs no network. It imports the modules that the checkpoint names for its parts.
        """
        checkpoint = read_checkpoint(checkpoint_path, weights_only)
        model = cls.from_description(checkpoint[CHECKPOINT_KEY], **overrides)
        model.load_state_dict(checkpoint["state_dict"], strict=strict)
        return model.to(map_location or "cpu")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require_finite({f"the weights {name}": p for name, p in self.named_parameters()}, self._moment())
        checkpoint[CHECKPOINT_KEY] = self.description()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        description = checkpoint.get(CHECKPOINT_KEY, {})
        check_format(description.get("format_version"), FORMAT_VERSION, "The checkpoint")
        trained = Task.from_dict(description["task"])
        require(
            trained.labels == self.task.labels,
            f"The checkpoint has the labels {list(trained.labels)}, but the data has {list(self.task.labels)}.",
        )
        ours, theirs = ({k: v.shape for k, v in s.items()} for s in (self.state_dict(), checkpoint["state_dict"]))
        differing = sorted(name for name, _ in ours.items() ^ theirs.items())
        require(
            not differing,
            f"The checkpoint is of another model ({', '.join(differing[:2])} differ). Use its run's config.yaml.",
        )
        # The weights mean what they meant in training, whatever data they are tested on.
        self.task = replace(self.task, target_range=trained.target_range, constant=trained.constant)
        self.target = target_for(self.task, self.settings["class_weights"], self.settings["label_smoothing"])
        self.target.to(self.device)
        self._scores.constant = trained.constant


_SETTINGS = [
    name
    for name in inspect.signature(Rationalizer).parameters
    if name not in ("task", "sampler", "objective", "terms", "saved_encoder")
]
