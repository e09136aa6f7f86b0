# Against collapse: one encoder for the explainer and the predictor (FR).
model:
  shared_encoder: true
