# Evidence Inference on a laptop: a frozen reranker selects, and n-grams read the selection.
data:
  class_path: EvidenceInferenceDataModule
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
      shortlist: 12
      template: "{} was significantly higher or lower (p < 0.05)"
  predictor_backbone: NGrams
  method: Convex
  budget: 4
  priors: {overlap: 30.0, opening: 2.0, length: 2.0}
  sampler: Reinforce  # a cross-encoder passes no gradient to the mask
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}
  head_lr: 1.0e-3
  class_weights: balanced
  faithfulness: false  # its passes read whole documents
trainer:
  max_epochs: 1
