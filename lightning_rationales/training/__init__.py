"""The LightningModule, with its step, its optimiser and its evaluation."""
