# Movies on a laptop: n-grams and frozen sentence vectors under linear heads, with no gold.
data:
  class_path: MoviesDataModule
  init_args:
    unit: sentence
    window: whole
    batch_size: 32
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  backbone: [NGrams, Unitwise]
  shared_encoder: true
  method:
    class_path: Convex
    init_args: {vote_weight: 1.0, gold_penalty: 0.3}  # the second acts only with gold
  sparsity: 0.4
  position_bias: true
  sampler: GumbelBernoulli
  objective:
    class_path: KLPrior
    init_args: {beta: 1.0}
  head_lr: 1.0e-3
trainer:
  max_epochs: 1
