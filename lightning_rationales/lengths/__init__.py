"""Ways to decide how much of each document is shown."""

from lightning_rationales.lengths.base import Length, Offer
from lightning_rationales.lengths.shortest import Shortest
from lightning_rationales.lengths.threshold import Threshold
from lightning_rationales.lengths.until_sure import UntilSure

__all__ = ["Length", "Offer", "Shortest", "Threshold", "UntilSure"]
