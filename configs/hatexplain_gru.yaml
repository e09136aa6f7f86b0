# A small GRU on the words of HateXplain (Mathew et al. 2021), in ERASER's format: a base for the field's methods.
data:
  class_path: EraserDataModule
  init_args:
    unit: word
    window: head
    batch_size: 64
    eval_batch_size: 128
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2  # only its word vectors
  backbone:
    class_path: GRU
    init_args: {hidden_size: 32}
  frozen_explainer_layers: 0
  frozen_predictor_layers: 0
  dropout: 0.0
  sparsity: 0.15
  class_weights: balanced
  faithfulness: false
  explainer_lr: 6.0e-3
  predictor_lr: 6.0e-3
  head_lr: 6.0e-3
