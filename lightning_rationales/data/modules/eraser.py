"""The ERASER tasks, and any other data in their format."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.eraser import EraserFolder
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.sources import download

ERASER_URL = "https://www.eraserbenchmark.com/zipped"


class _EraserFormat(RationaleDataModule):
    @cached_property
    def _files(self) -> EraserFolder:
        return EraserFolder(self.source_path)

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

    def read(self) -> Corpus:
        return self._files.corpus(None, self.regression)


class _EraserTask(_EraserFormat):
    """A task of the benchmark, which downloads itself when no source is given."""

    archive: ClassVar[str]
    labels: ClassVar[tuple[str, ...]]
    sha256: ClassVar[str | None] = None

    @property
    def source_path(self) -> Path:
        return download(f"{ERASER_URL}/{self.archive}", self.sha256) if self.source is None else super().source_path

    def read(self) -> Corpus:
        return self._files.corpus(self.labels, regression=False)


class MoviesDataModule(_EraserTask):
    """The sentiment of film reviews (Pang and Lee 2004; Zaidan et al. 2007)."""

    archive = "movies.tar.gz"
    labels = ("NEG", "POS")
    sha256 = "66e18d4e6c9df9e9f5544572b0bfe92a39673f74ecbfc3859b46cedb2f5b2dee"


class FeverDataModule(_EraserTask):
    """Whether a Wikipedia article supports a claim (Thorne et al. 2018)."""

    archive = "fever.tar.gz"
    labels = ("REFUTES", "SUPPORTS")


class MultiRCDataModule(_EraserTask):
    """Whether an answer to a question on a passage is right (Khashabi et al. 2018)."""

    archive = "multirc.tar.gz"
    labels = ("False", "True")
    sha256 = "7d3364fad630d0949b40cc5c4b9fd7fac0ec9ebb3a31ffa92a491e3883edd826"


class BoolQDataModule(_EraserTask):
    """Yes-or-no questions on Wikipedia articles (Clark et al. 2019)."""

    archive = "boolq.tar.gz"
    labels = ("False", "True")


class EvidenceInferenceDataModule(_EraserTask):
    """The effect that a clinical trial report found (Lehman et al. 2019)."""

    archive = "evidence_inference.tar.gz"
    labels = ("no significant difference", "significantly decreased", "significantly increased")
