# Your own table on a laptop: n-grams and frozen sentence vectors under linear heads. Give it as --data.source.
data:
  class_path: TableDataModule
  init_args:
    unit: sentence
    window: whole
    batch_size: 32
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  backbone:
    - {class_path: NGrams, init_args: {by_query: true}}
    - {class_path: NGrams, init_args: {analyzer: char}}
    - Unitwise
  shared_encoder: true
  method:
    class_path: Convex
    init_args: {gold_penalty: 0.3}  # it acts only with --model.terms Supervision
  sparsity: 0.2  # on average
  length: UntilSure
  position_bias: true  # learnt from marked rationales
  priors: {overlap: 15.0}  # it is 0 for a table with no queries
  sampler: GumbelBernoulli
  objective: null
  head_lr: 1.0e-3  # it acts only with an objective, a term or another sampler
trainer:
  max_epochs: 1
