# Each difference between the authors' released run and movies_sib, alone, on validation and with the tiny encoder.
# From this folder: lr-cli compare --config authors.yaml
base: [movies_sib, cpu]
settings: {model.lr_schedule: constant, model.faithfulness: false, model.case_against: false}
seeds: [1, 2]
rules: none
baseline: movies_sib
scores: [val/task_f1, val/iou_f1_0.1, val/rule_random_iou_f1_0.1, val/rule_last_iou_f1_0.1]
variants:
  movies_sib:
  Keep probability below 0.5:
    settings: {model.sampler: authors.CappedBernoulli}
  Two-layer heads:
    settings: {model.backbone: authors.TwoLayerHeads}
  Linear decay, validation every 80 steps:
    settings: {model.lr_schedule: linear, trainer.val_check_interval: 80, patience: 10}
