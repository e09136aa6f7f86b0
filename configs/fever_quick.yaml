# FEVER on a laptop: a frozen reranker selects, and a frozen entailment model reads the selection.
data:
  class_path: FeverDataModule
  init_args:
    unit: sentence
    window: whole
    batch_size: 32
    eval_batch_size: 128
model:
  encoder: null  # each backbone names its own model
  backbone:
    class_path: CrossEncoder
    init_args:
      model: cross-encoder/ms-marco-MiniLM-L6-v2
      shortlist: 8
  predictor_backbone:
    class_path: CrossEncoder
    init_args:
      model: cross-encoder/nli-MiniLM2-L6-H768
      query_first: false
  method: Convex
  sparsity: 0.1
  priors: {overlap: 10.0, neighbours: 1.0, length: 1.0}
  sampler: Reinforce  # a cross-encoder passes no gradient to the mask
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}
  head_lr: 1.0e-3
  class_weights: balanced
  faithfulness: false  # its passes read whole documents
  case_against: false  # the entailment model would read each sentence that was left out
trainer:
  max_epochs: 1
  limit_train_batches: 25  # a linear head needs few examples
