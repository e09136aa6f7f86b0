# The predictor reads the gold rationale, in training and in testing.
model:
  sampler: GoldRationale
  objective: null
