# For docs/results-papers.md: the samplers and the paper's Table 1 on FEVER, on a CPU.
base: [fever_sib, small]
settings: {model.faithfulness: false, model.case_against: false}
rules: untrained
baseline: Sparse IB
tune_on: val/iou_f1_0.1
tuning_seeds: 1
scores: [test/task_f1, test/iou_f1_0.1, test/token_f1, test/selected]
variants:
  Sparse IB:
  REINFORCE: reinforce
  Gaussian-SparseMAP: gaussian_sparsemap
  Sparse Norm-C:
    configs: sparse_norm_c
    tune: {model.objective.weight: [0.5, 0.05]}
  Task Only: task_only
  25% gold: semi_supervised
