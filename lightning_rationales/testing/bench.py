"""What the checks share: the naming of a broken rule, made-up scores, and a small task with a tiny encoder."""

import copy
import io
import json
import logging
import string
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from pytorch_lightning import Trainer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.data import synthetic
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.modules.built_in import DemoDataModule
from lightning_rationales.errors import InputError
from lightning_rationales.masks import budget_for
from lightning_rationales.network.attributes import (
    note_as_built,
    require_rebuildable,
    require_resumable,
    restore_state,
    state_of,
)
from lightning_rationales.objectives import KLPrior
from lightning_rationales.pretrained import fetching
from lightning_rationales.progress import Part
from lightning_rationales.records import Batch, UnitScores
from lightning_rationales.storage.description import describe
from lightning_rationales.storage.export import check_export, read_export, write_export
from lightning_rationales.training.rationalizer import Rationalizer

_SPECIAL = ("[PAD]", "[CLS]", "[SEP]", "[UNK]")
LENGTHS = (12, 7, 1, 9, 2)
FEATURE_SIZE = 6
_SPARSITY = 0.3
HALF_TYPES = (torch.float16, torch.bfloat16)


class _BrokenRuleError(AssertionError):
    pass


@contextmanager
def rule(part: nn.Module, name: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        try:
            yield
        except Exception as error:
            is_worded = isinstance(error, _BrokenRuleError | InputError)
            cause = error if is_worded else f"it raised {type(error).__name__}: {error}"
            raise AssertionError(f"{type(part).__name__} breaks the rule '{name}': {cause}") from error


def expect(condition: Any, complaint: str) -> None:
    if not condition:
        raise _BrokenRuleError(complaint)


def same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one.float(), other.float(), atol=1e-5)


def seeded(call: Callable[[], Any], seed: int = 0) -> Any:
    torch.manual_seed(seed)
    return call()


def unit_scores(
    seed: int = 0, *, gold: bool = False, padding: float = 0.0, scale: float = 1.0, dtype: torch.dtype = torch.float32
) -> UnitScores:
    generator, lengths = torch.Generator().manual_seed(seed), torch.tensor(LENGTHS)
    valid = torch.arange(max(LENGTHS)) < lengths[:, None]
    logits = (scale * torch.randn(valid.shape, generator=generator)).masked_fill(~valid, padding)
    features = torch.randn(*valid.shape, FEATURE_SIZE, generator=generator).masked_fill(~valid[..., None], padding)
    marked = (torch.rand(valid.shape, generator=generator) < 0.5) & valid
    return UnitScores(
        logits.to(dtype).requires_grad_(),
        valid,
        features.to(dtype).requires_grad_(),
        torch.full(lengths.shape, _SPARSITY),
        budget_for(_SPARSITY, lengths),
        torch.arange(len(lengths)) + 100 * seed,
        *((marked, marked.any(-1)) if gold else ()),
    )


def restored(part: nn.Module, prepare: Callable[[Any], None]) -> Any:
    """The part after the trip that a checkpoint takes it on."""
    twin = type(part)(**parts.arguments_of(part))
    prepare(twin)
    note_as_built(twin)
    restore_state(twin, json.loads(json.dumps(state_of(part))))
    torch.save(part.state_dict(), stored := io.BytesIO())
    twin.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    return twin.train(part.training)


def set_up_copy(part: nn.Module, prepare: Callable[[Any], None]) -> Any:
    """A copy as a model would hold it, once it is known that it can be saved."""
    part = copy.deepcopy(part)
    with rule(part, "saving"):
        require_rebuildable(part)
    with rule(part, "setup"):
        prepare(part)
        note_as_built(part)
    with rule(part, "saving"):
        require_resumable(part)
    return part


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
        quiet: dict[str, Any] = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, limit_val_batches=0, **quiet | settings)
        trainer.fit(model, self.data, ckpt_path=checkpoint)
        return trainer

    def batch(self) -> Batch:
        """Examples of different lengths."""
        return next(iter(self.data.test_dataloader()))

    def expect_same_after_export(self, model: Rationalizer) -> None:
        torch.manual_seed(1)  # or what was not saved would be drawn the same again
        with _importable(type(part) for part in model.modules() if isinstance(part, Part)):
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
def _importable(kinds: Iterable[type]) -> Iterator[None]:
    """A class under test may be defined inside a function, where loading would not find it."""
    with ExitStack() as stack:
        for kind in set(kinds):
            stack.enter_context(patch.object(sys.modules[kind.__module__], kind.__name__, kind, create=True))
        yield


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
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    sizes: dict[str, Any] = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    config = transformers.BertConfig(vocab_size=len(pieces), initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    with fetching(str(folder)):
        wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]", pad_token="[PAD]")
        wrapped.save_pretrained(folder)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)  # its head is for CrossEncoder
    return str(folder)
