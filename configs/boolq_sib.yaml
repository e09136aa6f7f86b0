# Sparse IB on BoolQ, at the settings of Paranjape et al. (2020).
data:
  class_path: BoolQDataModule
  init_args:
    unit: sentence
    window: tfidf
    max_sentences: 25
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.2
  sampler:
    class_path: GumbelBernoulli
    init_args: {temperature: 0.7}
  objective:
    class_path: KLPrior
    init_args: {beta: 1.0}
  explainer_lr: 5.0e-5
  predictor_lr: 5.0e-5
  head_lr: 5.0e-5
