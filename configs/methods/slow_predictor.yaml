# Against collapse: the predictor learns five times slower than the explainer (DR).
model:
  predictor_slowdown: 5
