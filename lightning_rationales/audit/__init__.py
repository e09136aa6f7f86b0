"""Reasons not to trust a run. A check is one file, whose `check` takes the run's `Evidence` and gives `Finding`s."""
