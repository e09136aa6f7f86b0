# Sparse IB on MultiRC, at the settings of Paranjape et al. (2020).
data:
  class_path: MultiRCDataModule
  init_args:
    unit: sentence
    window: head
    max_sentences: 15
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.25
  sampler:
    class_path: GumbelBernoulli
    init_args: {temperature: 0.7}
  objective:
    class_path: KLPrior
    init_args: {beta: 1.0}
  explainer_lr: 5.0e-5
  predictor_lr: 5.0e-5
  head_lr: 5.0e-5
