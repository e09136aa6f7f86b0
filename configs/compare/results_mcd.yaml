# For docs/results-methods.md: MCD and A2R on Beer aroma, until their validation token F1 stops rising.
base: beer_gru
settings:
  model.length: {class_path: Threshold, init_args: {share: 0.15, standardise: true}}
  model.case_against: false
  model.explainer_lr: 2.0e-3
  model.predictor_lr: 2.0e-3
  model.head_lr: 2.0e-3
  trainer.max_epochs: 20
  monitor: val/token_f1
  patience: 4
seeds: [1]
rules: untrained
baseline: MCD
scores: [test/task_f1, test/token_f1, test/token_f1_annotated, test/selected]
variants:
  MCD:
    configs: [straight_through, mcd]
    settings:
      model.objective.sparsity_weight: 6.0  # the weights of its paper
      model.objective.continuity_weight: 6.0
      model.sentence_weight: 0.95
  A2R: a2r
