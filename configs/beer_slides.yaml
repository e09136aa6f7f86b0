# The model of Sklaviadis (2024), at a CPU's size: two recurrent networks over frozen word vectors, under SparseMAP.
data:
  class_path: BeerDataModule
  init_args:
    aspect: aroma
    unit: word
    window: head
    batch_size: 32
    eval_batch_size: 64
    tuning_reviews: 200
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2  # only its word vectors
  backbone:
    class_path: GRU
    init_args: {hidden_size: 32}
  frozen_explainer_layers: 0
  frozen_predictor_layers: 0
  dropout: 0.0
  sparsity: 0.1
  sampler:
    class_path: SparseMAP
    init_args: {temperature: 0.1, transition: 1.5, exact_budget: true}  # their 0.05, on our scale
  objective: null
  explainer_lr: 1.0e-3
  predictor_lr: 1.0e-3
  head_lr: 1.0e-3
trainer:
  max_epochs: 5
