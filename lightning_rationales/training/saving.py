"""How a model goes into a checkpoint, and comes back."""

from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule

from lightning_rationales.players.targets import Target, target_for
from lightning_rationales.storage import checkpoints
from lightning_rationales.storage.description import temperature_in


class SavedModule(LightningModule):
    """The part of `Rationalizer` that stores it as a description and weights, in place of Lightning's pickles."""

    target: Target
    from_description: Any

    def on_save_checkpoint(self: Any, checkpoint: dict[str, Any]) -> None:
        checkpoints.add_description(self, checkpoint)

    def on_load_checkpoint(self: Any, checkpoint: dict[str, Any]) -> None:
        self.task = checkpoints.task_as_trained(self, checkpoint)
        self.target = target_for(self.task, self.settings).to(self.device)
        self.target.temperature = temperature_in(checkpoint[checkpoints.CHECKPOINT_KEY])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool = True,
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """The model in a checkpoint, unless `overrides` change it. It needs no network, but imports its parts."""
        checkpoint = checkpoints.read_checkpoint(checkpoint_path, weights_only)
        model = cls.from_description(checkpoint[checkpoints.CHECKPOINT_KEY], **overrides)
        model.load_state_dict(checkpoint["state_dict"], strict=strict)
        return model.to(map_location or "cpu")
