# Table 1 of Paranjape et al. (2020), on Movies. For another task, add its recipe: --config fever_sib.
base: movies_sib
baseline: Sparse IB
scores: [test/task_f1, test/iou_f1_0.1, test/iou_f1, test/token_f1]
variants:
  Full: full
  Gold: gold
  Task Only: task_only
  Sparse Norm:
    configs: sparse_norm
    tune: {model.objective.weight: [0.001, 0.01, 0.05, 0.5]}
  Sparse Norm-C:
    configs: sparse_norm_c
    tune: {model.objective.weight: [0.001, 0.01, 0.05, 0.5]}
  Sparse IB:
  Pipeline: pipeline
  25% gold: semi_supervised
