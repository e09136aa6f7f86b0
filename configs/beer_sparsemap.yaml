# Gaussian-SparseMAP on the words of Beer reviews, with exactly 10% selected (Sklaviadis 2024).
data:
  class_path: BeerDataModule
  init_args:
    aspect: appearance
    unit: word
    window: head
    batch_size: 32
    tuning_reviews: 200  # the settings below were chosen on these, so they are left out of the test
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.1
  shared_encoder: true  # with two encoders, the halves settle on words that are not about the aspect
  pooling: mean
  predictor_pooling: mean
  position_bias: true
  sampler:
    class_path: GaussianSparseMAP
    init_args: {sigma: 0.1, temperature: 1.0, transition: 3.0, exact_budget: true}
  objective: null
