"""Telling the parts of a model how far training has come."""

from torch import nn


class Part(nn.Module):
    """What samplers, objectives, terms, backbones and methods have in common."""

    def on_progress(self, step: int, epoch: int) -> None:
        """Called before each training batch, with the optimiser steps and the epochs that are done."""

    def on_init_from(self, model: nn.Module, may_start_afresh: bool) -> None:
        """Called once an earlier model's weights are loaded. If the data holds that model's rows, none need be kept."""


def announce_progress(model: nn.Module, step: int, epoch: int) -> None:
    for module in model.modules():
        if isinstance(module, Part):
            module.on_progress(step, epoch)
