"""Linear heads over fixed features, solved exactly rather than trained."""

from lightning_rationales.methods.convex.method import Convex
from lightning_rationales.methods.convex.phrases import Phrases

__all__ = ["Convex", "Phrases"]
