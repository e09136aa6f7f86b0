"""The synthetic reviews of the demo."""

from dataclasses import dataclass
from pathlib import Path

from lightning_rationales.data import synthetic
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.files import file_sha256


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
