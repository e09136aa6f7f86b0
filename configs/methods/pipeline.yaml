# The explainer and the predictor learn apart, each from gold rationales.
model:
  sampler: Pipeline
  objective: null
