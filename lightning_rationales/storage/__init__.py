"""A model on disk: its description, checkpoints, exports and migrations."""
