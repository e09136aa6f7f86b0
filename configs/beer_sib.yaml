# Sparse IB on Beer, at the settings of Paranjape et al. (2020), but for β.
data:
  class_path: BeerDataModule
  init_args:
    aspect: appearance
    unit: sentence
    window: head
    max_sentences: 10
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.2
  sampler:
    class_path: GumbelBernoulli
    init_args: {temperature: 0.7}
  objective:
    class_path: KLPrior
    init_args: {beta: 0.15}  # lower, as a squared error is small; chosen on aroma's first 200 annotated reviews
  explainer_lr: 5.0e-5
  predictor_lr: 5.0e-5
  head_lr: 5.0e-5
