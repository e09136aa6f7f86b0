# A small GRU on the words of Beer reviews, with binary ratings: the base on which the field's methods are compared.
data:
  class_path: BeerDataModule
  init_args:
    aspect: aroma
    binarize: true
    unit: word
    window: head
    batch_size: 32
    eval_batch_size: 64
    tuning_reviews: 200
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2  # only its word vectors
  backbone:
    class_path: GRU
    init_args: {hidden_size: 32}
  frozen_explainer_layers: 0
  frozen_predictor_layers: 0
  dropout: 0.0
  sparsity: 0.15
  position_bias: true
  sentence_weight: 0.6
  class_weights: balanced
  faithfulness: false
  explainer_lr: 6.0e-3
  predictor_lr: 6.0e-3
  head_lr: 6.0e-3
