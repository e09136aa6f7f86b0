# SparseMAP with Gumbel noise.
model:
  sampler: GumbelSparseMAP
  objective: null
