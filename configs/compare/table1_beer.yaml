# Table 1's Beer column: the rows that need no training rationales.
base: beer_sib
baseline: Sparse IB
scores: [test/mse, test/iou_f1_0.1, test/iou_f1, test/token_f1_annotated]
variants:
  Full: full
  Task Only: task_only
  Sparse Norm:
    configs: sparse_norm
    tune: {model.objective.weight: [0.001, 0.01, 0.05]}
  Sparse Norm-C:
    configs: sparse_norm_c
    tune: {model.objective.weight: [0.001, 0.01, 0.05]}
  Sparse IB:
