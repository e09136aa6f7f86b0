"""The explainer, the predictor, and the LightningModule that joins them."""
