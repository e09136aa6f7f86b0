# Against collapse: neither encoder's embeddings are trained.
model:
  frozen_explainer_layers: 0
  frozen_predictor_layers: 0
