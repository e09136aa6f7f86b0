# No selection: the predictor reads the whole window.
model:
  sampler: FullText
  objective: null
