# Noise injection: A2R with two encoders, and random pieces in what the predictor learns from.
model:
  method: NoiseInjection
  shared_encoder: false
  objective: null
  close_gaps: true
