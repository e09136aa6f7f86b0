# The hard MAP mask, with a surrogate gradient.
model:
  sampler: StraightThroughMAP
  objective: null
