"""Runs and comparisons: configs, the run folder, callbacks and logging."""
