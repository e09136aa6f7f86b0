"""The rules of a method and of a backbone, which are tried in a model with a tiny encoder on a small task."""

import copy
import logging
import string
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from lightning_rationales.backbones import Backbone
from lightning_rationales.backbones.joined import Joined
from lightning_rationales.base_part import Part
from lightning_rationales.data import synthetic
from lightning_rationales.data.batching import collate
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.modules.built_in import DemoDataModule
from lightning_rationales.data.text import segment
from lightning_rationales.methods import Method
from lightning_rationales.network.attributes import announce_progress
from lightning_rationales.objectives.kl_prior import KLPrior
from lightning_rationales.pretrained import fetching
from lightning_rationales.records import Batch, Example
from lightning_rationales.samplers.reinforce import Reinforce
from lightning_rationales.storage.description import describe
from lightning_rationales.storage.export import check_export, read_export, write_export
from lightning_rationales.testing.rules import expect, rule, same
from lightning_rationales.training.rationalizer import Rationalizer
from lightning_rationales.training.step import learning_weights, phase_losses

_SPECIAL = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")
_OTHER_SENTENCE = "The music was terrible, and the story was boring from start to finish."


def check_method(method: Method, **arguments: Any) -> None:
    """Check each phase's losses, that every player learns, exact resuming, an export and mixed precision.

    Args:
        method: The method.
        arguments: Any other arguments of `Rationalizer` that it needs, such as a backbone.
    """
    expect(isinstance(method, Method), "Pass an instance of a Method subclass.")
    epochs = method.preliminary_epochs + 2
    settings: dict[str, Any] = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0}
    with bench(arguments.pop("encoder", None)) as on:

        def new_model() -> Rationalizer:
            return on.model(method=copy.deepcopy(method), **copy.deepcopy(arguments))

        with rule(method, "setup"):
            model = new_model()
        with rule(method, "every player learns"):
            untrained = copy.deepcopy(dict(model.named_parameters()))
            on.train(model, epochs, **settings)
            _expect_all_to_have_learned(model, untrained)
        with rule(method, "phases"):
            for epoch in range(epochs):
                _check_phases(on, copy.deepcopy(model), epoch)
        with rule(method, "exact resuming"):
            on.train(new_model(), epochs - 1, **settings).save_checkpoint(on.folder / "last.ckpt")
            resumed = new_model()
            on.train(resumed, epochs, on.folder / "last.ckpt", **settings)
            expect(
                all(map(torch.equal, resumed.parameters(), model.parameters())),
                "a resumed run ends with other weights. Keep state in buffers, or in attributes of plain data.",
            )
        with rule(method, "export"):
            on.expect_same_after_export(model)
        with rule(method, "mixed precision"):
            on.train(new_model(), epochs - 1, precision="bf16-mixed", limit_train_batches=2, **settings)


def check_backbone(backbone: Backbone | Sequence[Backbone], encoder: str | None = None) -> None:
    """Check training, shapes, that all of the selection is read and nothing else, gradients, padding and an export.

    Args:
        backbone: One backbone, or a list to join.
        encoder: The model's encoder. None means the backbone's own if it names one, or else a tiny random BERT.
    """
    part: Any = Joined(backbone) if isinstance(backbone, list | tuple) else backbone
    expect(isinstance(part, Backbone), "Pass an instance of a Backbone subclass, or a list of them.")
    own_encoder = getattr(part, "encoder", None)
    with bench(encoder or (own_encoder if isinstance(own_encoder, str) else None)) as on:
        with rule(part, "setup"):
            model = on.model(backbone=part, sampler=None if part.has_mask_gradient else Reinforce())
        with rule(part, "training"):
            on.train(model, epochs=1)
        rules = {
            "shapes": _shapes,
            "an unselected unit has no effect": _isolation,
            "what is shown was read": _all_is_read,
            "gradients": _gradients,
            "padding": _padding,
            "export": Bench.expect_same_after_export,
            "mixed precision": _mixed_precision,
        }
        for name, check in rules.items():
            with rule(part, name):
                check(on, model.eval())


class _ReviewsWithQueries(DemoDataModule):
    def read(self) -> Corpus:
        corpus = super().read()
        asked = ((split, replace(example, query="Was the film great?")) for split, example in corpus.examples)
        return replace(corpus, examples=asked)


@dataclass
class Bench:
    folder: Path
    data: DemoDataModule

    def model(self, **arguments: Any) -> Rationalizer:
        torch.manual_seed(0)
        rates: dict[str, Any] = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), 0.003)
        return Rationalizer(self.data.task, self.data.encoder, objective=KLPrior(), sparsity=0.4, **rates, **arguments)

    def train(self, model: Rationalizer, epochs: int, checkpoint: Path | None = None, **settings: Any) -> Trainer:
        outputs = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        quiet: dict[str, Any] = dict.fromkeys(outputs, False)
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, limit_val_batches=0, **quiet | settings)
        trainer.fit(model, self.data, ckpt_path=checkpoint)
        return trainer

    def batch(self) -> Batch:
        """Examples of different lengths."""
        return next(iter(self.data.test_dataloader()))

    def batch_of(self, examples: Sequence[Example], **reading: Any) -> Batch:
        rows = [encode(example, self.data.vocabulary, replace(self.data.reading, **reading)) for example in examples]
        return collate(rows, self.data.task.labels, range(len(rows)))

    def expect_same_after_export(self, model: Rationalizer) -> None:
        torch.manual_seed(1)  # or what was not saved would be drawn the same again
        with ExitStack() as stack:
            # A class under test may be defined inside a function, where loading would not find it.
            for kind in {type(part) for part in model.modules() if isinstance(part, Part)}:
                stack.enter_context(patch.object(sys.modules[kind.__module__], kind.__name__, kind, create=True))
            check_export(model)
            write_export(model, self.data.vocabulary.tokenizer, describe(model), self.folder / "model")
            loaded, _, _ = read_export(self.folder / "model", trust_code=True)
        with torch.no_grad():
            (scores, _, output), (loaded_scores, _, loaded_output) = model.eval()(self.batch()), loaded(self.batch())
        expect(
            same(scores.logits, loaded_scores.logits) and same(output, loaded_output),
            "exported and loaded, the model behaves differently. Keep state in parameters, buffers or `stored`.",
        )


@contextmanager
def bench(encoder: str | None) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        silenced = logging.root.manager.disable
        logging.disable(logging.WARNING)  # Lightning's greetings, and talk of collapse after so few steps
        try:
            encoder = encoder or _save_tiny_encoder(Path(folder) / "encoder")
            data = _ReviewsWithQueries(encoder=encoder, window="whole", train_size=16, eval_size=6, batch_size=4)
            yield Bench(Path(folder), data)
        finally:
            logging.disable(silenced)


def _save_tiny_encoder(folder: Path) -> str:
    import transformers

    words = {word.lower() for review in synthetic.reviews("train", 200, 0) for word in review.word_texts()}
    letters = [prefix + letter for letter in string.ascii_lowercase for prefix in ("", "##")]
    pieces = dict.fromkeys([*_SPECIAL, "?", *letters, *sorted(words)])
    sizes: Any = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(pieces), initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    with fetching(str(folder)):
        transformers.BertTokenizer({piece: number for number, piece in enumerate(pieces)}).save_pretrained(folder)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)  # its head is for CrossEncoder
    return str(folder)


# A method


def _expect_all_to_have_learned(model: Rationalizer, untrained: dict[str, torch.nn.Parameter]) -> None:
    players = {"explainer": model.explainer or torch.nn.Module(), "predictor": model.predictor}
    players |= dict(model.method.named_children())
    changed = {weights for name, weights in model.named_parameters() if not torch.equal(weights, untrained[name])}
    for name, player in players.items():
        trainable = {weights for weights in player.parameters() if weights.requires_grad}
        expect(not trainable or trainable & changed, f"the {name} never changes. Make it a learner of some phase.")


def _check_phases(on: Bench, model: Rationalizer, epoch: int) -> None:
    announce_progress(model.train(), step=0, epoch=epoch)
    batch = on.batch()
    for number, phase in enumerate(model.method.phases(model), start=1):
        losses, _ = phase_losses(model, batch, phase)
        total = torch.stack([loss.mean() for loss in losses.values()]).sum()
        gradients = torch.autograd.grad(total, learning_weights(model, phase), allow_unused=True)
        expect(any(gradient is not None for gradient in gradients), f"the losses of phase {number} reach no learner.")


# A backbone


def _every_other_unit(batch: Batch) -> Tensor:
    return batch.valid * (torch.arange(batch.valid.shape[1]) % 2).float()


def _read(model: Rationalizer, batch: Batch, mask: Tensor) -> Tensor:
    needed = batch.valid if mask.requires_grad else mask > 0
    return model.predictor.encoder.read(batch, mask, needed)


def _shapes(on: Bench, model: Rationalizer) -> None:
    batch, backbone = on.batch(), model.predictor.encoder
    found = {"units": backbone.units(batch), "read": _read(model, batch, _every_other_unit(batch))}
    expected = {"units": [*batch.valid.shape, backbone.unit_size], "read": [len(batch), backbone.reading_size]}
    for name, values in found.items():
        shape = list(values.shape)
        expect(shape == expected[name], f"{name} has the shape {shape}, not {expected[name]}.")
        expect(values.isfinite().all(), "its vectors are not finite.")
    nothing = torch.zeros_like(batch.valid, dtype=torch.float32)
    expect(_read(model, batch, nothing).isfinite().all(), "its reading of an empty selection is not finite.")


def _isolation(on: Bench, model: Rationalizer) -> None:
    """Rewrite the closed sentences, and then the open ones, with other words and at another length."""
    batch = on.batch()
    is_open = _every_other_unit(batch) > 0
    closed_rewritten, open_rewritten = _rewritten(on, batch, ~is_open), _rewritten(on, batch, is_open)
    masks = {"hard": is_open.float(), "soft": 0.6 * is_open, "straight-through": is_open.float().requires_grad_()}
    for kind, mask in masks.items():
        reading, if_closed, if_open = (_read(model, one, mask) for one in (batch, closed_rewritten, open_rewritten))
        expect(same(reading, if_closed), f"under a {kind} mask, its text changes the reading.")
        expect(not same(reading, if_open), "the selected units have no effect either.")


def _rewritten(on: Bench, batch: Batch, chosen: Tensor) -> Batch:
    def rewrite(example: Example, is_chosen: list[bool]) -> Example:
        sentences = [example.text[slice(*example.characters(span))] for span in example.sentences]
        changed = [_OTHER_SENTENCE if rewrites else old for old, rewrites in zip(sentences, is_chosen, strict=False)]
        return Example(example.id, *segment(" ".join(changed)), example.query, example.label)

    return on.batch_of(list(map(rewrite, batch.examples, chosen.tolist())))


def _all_is_read(on: Bench, model: Rationalizer) -> None:
    """Select far more than an encoder reads at once, in many units and in one, and rewrite the last words shown."""
    backbone = model.predictor.encoder
    for sizes in ([12] * 80, [12, 900]):
        words = ["the", "film", "was"] * (sum(sizes) // 3)
        batch = _batch_of_units(on, words, sizes)
        everything = batch.valid.float()
        shown = everything * backbone.readable(batch, everything, everything)
        expect(shown.any(), "`readable` leaves nothing of a long selection.")
        end = sum(sizes[: int(shown[0].nonzero().max()) + 1])
        words[end - 3 : end] = ["great", "and", "terrible"]
        expect(
            not torch.equal(_read(model, batch, shown), _read(model, _batch_of_units(on, words, sizes), shown)),
            "the end of a long selection has no effect, yet it would be shown as the reason. Read all of it, "
            "or define `readable` to say which units there is room for.",
        )


def _batch_of_units(on: Bench, words: list[str], sizes: list[int]) -> Batch:
    """One example, whose units have so many words."""
    text, spans, _ = segment(" ".join(words))
    ends = np.cumsum(sizes)
    example = Example(0, text, spans, np.stack([ends - sizes, ends], axis=1), on.batch().examples[0].query)
    return on.batch_of([example], max_length=4 * len(words))


def _gradients(on: Bench, model: Rationalizer) -> None:
    if not model.predictor.encoder.has_mask_gradient:
        return
    batch = on.batch()
    for mask in (0.6 * batch.valid, _every_other_unit(batch)):
        reading = _read(model, batch, mask.requires_grad_())
        expect(reading.requires_grad, "no gradient reaches the mask.")
        (gradient,) = torch.autograd.grad((reading * torch.randn(reading.shape)).sum(), mask, materialize_grads=True)
        expect(gradient.isfinite().all() and gradient.any(), "the mask's gradient is zero, or is not finite.")


def _padding(on: Bench, model: Rationalizer) -> None:
    batch, backbone = on.batch(), model.predictor.encoder
    features, readings = backbone.units(batch), _read(model, batch, _every_other_unit(batch))
    for row, example in enumerate(batch.examples):
        alone = on.batch_of([example])
        expect(
            same(backbone.units(alone)[0], features[row, batch.valid[row]])
            and same(_read(model, alone, _every_other_unit(alone))[0], readings[row]),
            "an example has other vectors alone than in a padded batch.",
        )


def _mixed_precision(on: Bench, model: Rationalizer) -> None:
    with torch.autocast("cpu", torch.bfloat16):
        losses, _ = phase_losses(model.train(), on.batch(), model.method.phases(model)[0])
    expect(all(loss.isfinite().all() for loss in losses.values()), "a loss is not finite in bfloat16.")
