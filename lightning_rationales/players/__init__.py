"""The explainer, the predictor, and what is predicted."""
