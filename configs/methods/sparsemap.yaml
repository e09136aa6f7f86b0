# SparseMAP without noise (SPECTRA).
model:
  sampler: SparseMAP
  objective: null
