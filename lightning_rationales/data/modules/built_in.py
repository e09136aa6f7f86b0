"""The data sets that are known by name: ERASER's tasks and any data in their format, BeerAdvocate, and the demo."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from lightning_rationales.data import synthetic
from lightning_rationales.data.beer import Aspect, BeerFolder
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.eraser import EraserFolder
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.sources import download
from lightning_rationales.errors import require
from lightning_rationales.files import file_sha256

ERASER_URL = "https://www.eraserbenchmark.com/zipped"


class _EraserFormat(RationaleDataModule):
    """A task of the benchmark names its `archive`, which is downloaded when no source is given."""

    archive: ClassVar[str | None] = None
    sha256: ClassVar[str | None] = None
    labels: ClassVar[tuple[str, ...] | None] = None
    regression = False

    @property
    def source_path(self) -> Path:
        if self.archive and self.source is None:
            return download(f"{ERASER_URL}/{self.archive}", self.sha256)
        return super().source_path

    @cached_property
    def _files(self) -> EraserFolder:
        return EraserFolder(self.source_path)

    def read(self) -> Corpus:
        return self._files.corpus(self.labels, self.regression)

    def fingerprint(self) -> str:
        return self._files.fingerprint()

    def missing_split_hint(self, split: str) -> str:
        return f": {split}.jsonl is missing or empty"


@dataclass(eq=False)
class EraserDataModule(_EraserFormat):
    """Any folder or archive in the ERASER format. The labels are those of its training split.

    Args:
        regression: Read each `classification` as a number.
    """

    regression: bool = field(default=False, kw_only=True)


class MoviesDataModule(_EraserFormat):
    """The sentiment of film reviews (Pang and Lee 2004; Zaidan et al. 2007)."""

    archive = "movies.tar.gz"
    labels = ("NEG", "POS")
    sha256 = "66e18d4e6c9df9e9f5544572b0bfe92a39673f74ecbfc3859b46cedb2f5b2dee"


class FeverDataModule(_EraserFormat):
    """Whether a Wikipedia article supports a claim (Thorne et al. 2018)."""

    archive = "fever.tar.gz"
    labels = ("REFUTES", "SUPPORTS")


class MultiRCDataModule(_EraserFormat):
    """Whether an answer to a question on a passage is right (Khashabi et al. 2018)."""

    archive = "multirc.tar.gz"
    labels = ("False", "True")
    sha256 = "7d3364fad630d0949b40cc5c4b9fd7fac0ec9ebb3a31ffa92a491e3883edd826"


class BoolQDataModule(_EraserFormat):
    """Yes-or-no questions on Wikipedia articles (Clark et al. 2019)."""

    archive = "boolq.tar.gz"
    labels = ("False", "True")


class EvidenceInferenceDataModule(_EraserFormat):
    """The effect that a clinical trial report found (Lehman et al. 2019)."""

    archive = "evidence_inference.tar.gz"
    labels = ("no significant difference", "significantly decreased", "significantly increased")


@dataclass(eq=False, kw_only=True)
class BeerDataModule(RationaleDataModule):
    """Ratings of one aspect of beer reviews (McAuley et al. 2012). Bring your own copy as `source`.

    Args:
        aspect: Which rating to predict.
        binarize: Classify ratings up to 0.4 against those from 0.6, and leave out the rest.
        tuning_reviews: Move the first so many annotated reviews from the test split to validation,
            which otherwise has no rationales.
    """

    aspect: Aspect = "appearance"
    binarize: bool = False
    tuning_reviews: int = 0

    @cached_property
    def _files(self) -> BeerFolder:
        require(self.tuning_reviews >= 0, f"tuning_reviews must be 0 or more, got {self.tuning_reviews}.")
        return BeerFolder(self.source_path, self.aspect)

    def read(self) -> Corpus:
        return self._files.corpus(self.binarize, self.tuning_reviews)

    def fingerprint(self) -> str:
        return self._files.fingerprint()

    def missing_split_hint(self, split: str) -> str:
        return f" for {self.aspect}: it needs {' or '.join(self._files.names[split])}, gzipped or not"


@dataclass(eq=False, kw_only=True)
class DemoDataModule(RationaleDataModule):
    """Synthetic film reviews, generated from templates. Scores on them say nothing of real text.

    Args:
        train_size: Reviews to train on.
        eval_size: Reviews in each of the validation and test splits.
    """

    train_size: int = 1600
    eval_size: int = 200

    def read(self) -> Corpus:
        sizes = {"train": self.train_size, "val": self.eval_size, "test": self.eval_size}
        return Corpus(
            ((split, review) for split, size in sizes.items() for review in synthetic.reviews(split, size, self.seed)),
            ("negative", "positive"),
            notes=["These reviews and their rationales are synthetic: generated from templates."],
        )

    def fingerprint(self) -> str:
        require(self.source is None, "The demo generates its data. To train on a table, use --config table.")
        return file_sha256(Path(synthetic.__file__))
