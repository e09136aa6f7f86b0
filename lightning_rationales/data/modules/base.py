"""What every DataModule does: encode once into the cache, describe the task, serve batches."""

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from lightning_rationales.data.batching import Batches, BatchPlanner, RepeatingPlanner
from lightning_rationales.data.cache import CACHE_VERSION, CachedSplit, write_cache
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.split_record import SplitKeeper, kept_to
from lightning_rationales.data.summary import Summary, TargetScale
from lightning_rationales.data.text import has_words
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import cache_root, cached_folder
from lightning_rationales.parts import PACKAGE
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.records import Example, Reading, Task, Unit, WindowKind

# The settings that leave the cache as it is. Every other one is part of its key.
_NOT_IN_KEY = ("source", "corrections", "encoder", "batch_size", "eval_batch_size", "num_workers", "gold_share")


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


@dataclass(eq=False)
class RationaleDataModule(LightningDataModule):
    """The examples, and how they are cut into units and batches.

    A subclass writes `read`.

    Args:
        source: Where the data is: a folder, an archive or a table.
        encoder: Whose tokenizer to use. It must be the model's encoder. None needs no download.
        unit: What gets selected: sentences or words.
        window: What the model reads: the start, the part most like the query, or everything. None means
            everything, or the start if `max_sentences` is given.
        max_sentences: The length of a `head` or `tfidf` window. None means all that fit, or 20.
        max_length: The most pieces in one input of the encoder, with the query.
        chunk_length: Let the explainer read in chunks of about this many pieces. None means `max_length`.
        ignore: Phrases that the model never reads, as whole words in any letter case. None means none, or those of
            the model that it goes on from.
        gold_share: The share of the training examples with gold that keep it.
        seed: Chooses those examples, and a table's split. It is apart from the run's seed.
        batch_size: Examples in a training batch, on each device.
        eval_batch_size: Examples in an evaluation batch.
        num_workers: Processes that prepare batches. The cache is fast enough for 0 on a CPU.
    """

    source: str | None = None
    _: KW_ONLY
    encoder: str | None = DEFAULT_ENCODER
    unit: Unit = "sentence"
    window: WindowKind | None = None
    max_sentences: int | None = None
    max_length: int = 512
    chunk_length: int | None = None
    ignore: list[str] | None = None
    gold_share: float = 1.0
    seed: int = 0
    batch_size: int = 16
    eval_batch_size: int = 32
    num_workers: int = 0

    balance_classes: ClassVar[bool] = False
    _earlier_split = None
    _earlier_task = None
    encoded_folder = None

    def __post_init__(self) -> None:
        super().__init__()
        for name, choices in (("unit", get_args(Unit)), ("window", (*get_args(WindowKind), None))):
            require(getattr(self, name) in choices, f"{name} must be one of {choices}, got {getattr(self, name)!r}.")
        least = {"max_sentences": 1, "max_length": 16, "chunk_length": 1, "batch_size": 1, "eval_batch_size": 1}
        for name, minimum in (least | {"num_workers": 0, "seed": 0}).items():
            value = getattr(self, name)
            require(value is None or value >= minimum, f"{name} must be {minimum} or more, got {value}.")
        require(0 <= self.gold_share <= 1, f"gold_share must be in 0..1, got {self.gold_share}.")
        require(
            not isinstance(self.ignore, str) and all(isinstance(p, str) and has_words(p) for p in self.ignore or ()),
            f"ignore must be a list of phrases, none of them blank, such as ['Acme Bank']; got {self.ignore!r}.",
        )

    def read(self) -> Corpus:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """A hash of what `read` returns, which keys the cache. If reading is slow, hash the files instead."""
        corpus = self.read()
        digest = hashlib.sha256()
        for split, example in corpus.examples:
            digest.update(json.dumps([split, vars(example)], default=lambda array: array.tolist()).encode())
        digest.update(repr((list(corpus.labels), corpus.target_range, corpus.multilabel)).encode())
        return digest.hexdigest()

    def missing_split_hint(self, split: str) -> str:
        return ""

    @property
    def source_path(self) -> Path:
        if self.source is None:
            raise InputError(f"{type(self).__name__} needs --data.source: where its data is.")
        return Path(self.source).expanduser()

    @property
    def reading(self) -> Reading:
        window = self.window or ("head" if self.max_sentences else "whole")
        inherited = self._earlier_task.reading.ignore if self._earlier_task else ()
        ignore = inherited if self.ignore is None else tuple(self.ignore)
        return Reading(self.unit, window, self.max_sentences, self.max_length, self.chunk_length, ignore=ignore)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of_encoder(self.encoder)

    @cached_property
    def data_hash(self) -> str:
        return self.fingerprint()

    def split_record(self) -> dict[str, Any]:
        """Which rows are in which split, as hashes in plain data. `keep_split` takes it."""
        record = json.loads((self._folder / "split.json").read_bytes()) | {"cache_key": self._folder.name}
        return record | ({"earlier_task": asdict(self._earlier_task)} if self._earlier_task else {})

    def keep_split(self, record: Mapping[str, Any]) -> None:
        """Leave the rows of an earlier `split_record` where they were, and hold out nothing that it trained on."""
        SplitKeeper(record)  # refuses a damaged one
        self._earlier_split = dict(record)
        self.keep_task(Task.from_dict(record["earlier_task"]) if "earlier_task" in record else None)

    def encode_into(self, folder: Path) -> None:
        """Keep the encoded examples here, and not in the cache."""
        self.encoded_folder = folder

    def keep_task(self, earlier: Task | None) -> None:
        """Make `task` one that a model of the earlier task can go on to: with its classes, or on its scale."""
        self._earlier_task = earlier
        for name in ("_folder", "summary", "task", "most_units"):
            vars(self).pop(name, None)

    @cached_property
    def _folder(self) -> Path:
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in _NOT_IN_KEY}
        key = _key(CACHE_VERSION, type(self).__name__, settings, self.data_hash, self.vocabulary.tokenizer.to_str())
        if self._has_own_read():
            key = _key(key, RationaleDataModule.fingerprint(self))
        if self._earlier_split and self._earlier_split.get("cache_key") == key:
            self._earlier_split = None  # these data and settings made it
        if self._earlier_split:
            key = _key(key, self._earlier_split)
        if self._earlier_task:
            key = _key(key, asdict(self._earlier_task))
        return cached_folder((self.encoded_folder or cache_root() / "encoded") / key, self._encode)

    def _has_own_read(self) -> bool:
        """Whether a subclass has changed `read`, and kept a `fingerprint` of the files, which cannot know of that."""
        latest = next(kind for kind in type(self).__mro__ if {"read", "fingerprint"} & vars(kind).keys())
        hashes_files = type(self).fingerprint is not RationaleDataModule.fingerprint
        is_ours = latest.__module__.startswith(f"{PACKAGE}.")
        return hashes_files and "fingerprint" not in vars(latest) and not is_ours

    def _encode(self, folder: Path) -> None:
        corpus = self.read()
        if corpus.split_record is None:
            corpus = kept_to(corpus, SplitKeeper(self._earlier_split))
        write_cache(folder, corpus, self.vocabulary, self.reading)

    @cached_property
    def summary(self) -> Summary:
        return Summary.read(self._folder)

    @cached_property
    def task(self) -> Task:
        """What the model needs to know. The first use reads and encodes the data."""
        summary = self.summary
        require(summary.splits, f"{self.source} holds no examples.")
        train = summary.splits.get("train")
        scale = summary.scale or TargetScale(0, 1, 0.5)
        require(
            scale.low < scale.high or self._earlier_task,
            f"Every training target in {self.source} is {scale.low}, so there is nothing to learn.",
        )
        task = Task(
            labels=tuple(summary.labels),
            label_counts=tuple(train.labels[label] if train else 0 for label in summary.labels),
            target_range=(scale.low, scale.high),
            log_above=scale.log_above,
            constant=summary.constant,
            balance_classes=self.balance_classes,
            has_queries=any(split.counts["queries"] for split in summary.splits.values()),
            default_query=train.default_query if train else "",
            gold_splits=tuple(
                name
                for name, split in summary.splits.items()
                if split.counts["with_gold"] and (name != "train" or self.gold_share > 0)
            ),
            reading=self.reading,
            multilabel=summary.multilabel,
        )
        return task.after(self._earlier_task) if self._earlier_task else task

    def prepare_data(self) -> None:
        self.task  # noqa: B018 (made on first use)

    def split(self, name: str) -> CachedSplit:
        require(name in self.summary.splits, f"{self.source} has no {name} examples{self.missing_split_hint(name)}.")
        return CachedSplit(self._folder / f"{name}.arrow", self.encoded_folder is None, self.reading.ignore)

    @cached_property
    def most_units(self) -> int:
        """In any one example."""
        return max(self.split(name).most_units for name in self.summary.splits)

    def require_choice_of_units(self) -> None:
        """Refuse texts in which there is nothing to select."""
        counts = self.summary.splits["train"].counts if "train" in self.summary.splits else Counter()
        require(
            self.unit == "word" or counts["words_in_one_sentence"] <= counts["words"] / 2,
            f"Most of {self.source} is in texts of one sentence, where the rationale would be the whole text. "
            "Select words in place of sentences: use the recipe phrases_quick, or --data.unit word.",
        )

    def examples(self, name: str) -> Iterator[Example]:
        split = self.split(name)
        return (split[index].example for index in range(len(split)))

    def train_dataloader(self) -> DataLoader:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._loader("test")

    def _loader(self, name: str) -> DataLoader:
        split, trainer, is_training = self.split(name), self.trainer, name == "train"
        planner = (RepeatingPlanner if getattr(trainer, "overfit_batches", 0) else BatchPlanner)(
            split.column("length"),
            self.batch_size if is_training else self.eval_batch_size,
            int(os.environ.get("PL_GLOBAL_SEED", self.seed)) if is_training else None,
            *((trainer.current_epoch, trainer.global_rank, trainer.world_size) if trainer else (0, 0, 1)),
        )
        return DataLoader(
            Batches(split, self.task.labels, self._hidden_gold(split) if is_training else ()),
            batch_size=None,
            sampler=planner,
            num_workers=self.num_workers,
            pin_memory=trainer is not None and trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # or starting an epoch would draw from the model's noise
        )

    def _hidden_gold(self, split: CachedSplit) -> frozenset[int]:
        """The same examples in every epoch, and a larger share keeps those of a smaller one."""
        annotated = np.random.default_rng(self.seed).permutation(np.flatnonzero(split.column("has_gold")))
        return frozenset(annotated[math.ceil(self.gold_share * len(annotated) - 1e-9) :].tolist())
