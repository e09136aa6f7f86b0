# SparseMAP with Gaussian noise.
model:
  sampler: GaussianSparseMAP
  objective: null
