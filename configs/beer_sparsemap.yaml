# Gaussian-SparseMAP on the words of Beer reviews, with exactly 10% selected (Sklaviadis 2024).
data:
  class_path: BeerDataModule
  init_args:
    aspect: appearance
    unit: word
    window: head
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.1
  sampler:
    class_path: GaussianSparseMAP
    init_args: {sigma: 0.1, temperature: 0.5, transition: 1.0, exact_budget: true}
  objective: null
