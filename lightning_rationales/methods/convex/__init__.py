"""Linear heads over fixed features, solved exactly rather than trained."""

from lightning_rationales.methods.convex.method import Convex

__all__ = ["Convex"]
