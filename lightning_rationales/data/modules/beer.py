"""BeerAdvocate."""

from dataclasses import dataclass
from functools import cached_property

from lightning_rationales.data.beer import Aspect, BeerFolder
from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require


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
