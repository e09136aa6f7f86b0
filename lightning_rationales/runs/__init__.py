"""One run: `fit`, its folder, resuming, `init_from`, callbacks and W&B."""
