# The best recipe found for Movies, on validation scores: the whole review is read, and no gold is used.
data:
  class_path: MoviesDataModule
  init_args:
    unit: sentence
    window: whole
    chunk_length: 64
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.4
  shared_encoder: true
  pooling: mean
  predictor_pooling: mean
  position_bias: true
  dropout: 0.25
  label_smoothing: 0.3
  sampler: GumbelBernoulli
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}
