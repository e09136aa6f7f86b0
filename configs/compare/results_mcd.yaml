# MCD on Beer aroma for up to 20 passes, with its paper's weights on the penalty.
base: [beer_gru, straight_through, mcd]
settings:
  model.objective.sparsity_weight: 6.0
  model.objective.continuity_weight: 6.0
  model.explainer_lr: 2.0e-3
  model.predictor_lr: 2.0e-3
  model.head_lr: 2.0e-3
  trainer.max_epochs: 20
  monitor: val/token_f1
  patience: 4
seeds: [1]
rules: untrained
scores: [test/task_f1, test/token_f1, test/token_f1_annotated, test/selected]
variants:
  MCD:
