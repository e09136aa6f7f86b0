# Sparse IB on your own table, with `text` and `label` columns. Give it as --data.source.
data:
  class_path: TableDataModule
  init_args:
    unit: sentence
    window: whole
    batch_size: 16
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.2
  # On small data, these three keep the explainer and the predictor from collapsing together.
  shared_encoder: true
  pooling: mean
  predictor_pooling: mean
  sampler: GumbelBernoulli
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}
