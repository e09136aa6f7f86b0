"""Reasons not to trust a run. A check takes the run's `Evidence` and gives `Finding`s."""
