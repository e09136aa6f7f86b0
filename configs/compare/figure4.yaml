# Figure 4 of Paranjape et al. (2020): scores against π, on FEVER.
base: fever_sib
baseline: Sparse Norm-C
scores: [test/task_f1, test/iou_f1_0.1]
grid: {model.sparsity: [0.05, 0.1, 0.2, 0.3, 0.4, 0.5]}
variants:
  Sparse IB:
  Sparse Norm-C:
    configs: sparse_norm_c
    settings: {model.objective.weight: 0.05}
