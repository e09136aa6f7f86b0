# For docs/results-papers.md: the samplers and the paper's Table 1 on Movies, on a CPU.
base: [movies_sib, small]
settings: {model.faithfulness: false, model.case_against: false}
baseline: Sparse IB
tune_on: val/iou_f1_0.1
tuning_seeds: 1
scores: [test/task_f1, test/iou_f1_0.1, test/token_f1, test/selected]
variants:
  Sparse IB:
  REINFORCE: reinforce
  Gaussian-SparseMAP:
    configs: gaussian_sparsemap
    tune: {model.sampler.transition: [1.0, 0.0]}
  Task Only: task_only
  25% gold: semi_supervised
  Full:
    configs: full
    seeds: [1]
