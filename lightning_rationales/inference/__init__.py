"""Using a trained model: explaining new text, scoring it, and handing the model over."""

from lightning_rationales.inference.explanations import Explanation, TextSpan, TextUnit
from lightning_rationales.inference.loading import load, moved_to
from lightning_rationales.inference.outputs import Explanations
from lightning_rationales.inference.trained import TrainedModel

__all__ = ["Explanation", "Explanations", "TextSpan", "TextUnit", "TrainedModel", "load", "moved_to"]
