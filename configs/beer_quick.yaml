# Beer on a laptop: a small GRU learns as soft attention (A2R), and SparseMAP decodes contiguous spans. No gold.
data:
  class_path: BeerDataModule
  init_args:
    aspect: aroma
    unit: word
    window: head
    batch_size: 32
    eval_batch_size: 64
    tuning_reviews: 200  # the settings below were chosen on these, so they are left out of the test
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2  # only its word vectors
  backbone:
    class_path: GRU
    init_args: {hidden_size: 32}
  shared_encoder: true
  frozen_explainer_layers: 0
  dropout: 0.0
  method: A2R
  sparsity: 0.15  # in training
  length:
    class_path: Threshold
    init_args: {share: 0.15, standardise: true}  # attention does not fix the level of the scores
  position_bias: true
  sentence_weight: 0.6
  sampler:
    class_path: SparseMAP
    init_args: {transition: 4.0}
  objective: null
  explainer_lr: 6.0e-3
  predictor_lr: 6.0e-3
  head_lr: 6.0e-3
  lr_schedule: linear
trainer:
  max_epochs: 2
