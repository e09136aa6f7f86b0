# For docs/results-papers.md: the paper's Tables 1 and 2 on Movies, with the tiny encoder.
base: [movies_sib, cpu]
seeds: [1]
baseline: random
scores: [test/task_f1, test/iou_f1_0.1, test/token_f1, test/sampled_sparsity, test/sampled_sparsity_var]
variants:
  Sparse IB:
    seeds: [1, 2, 3]
    grid: {model.sparsity: [0.4]}
  random:
    configs: random
    seeds: [1, 2, 3]
    grid: {model.sparsity: [0.4, 0.2, 0.1]}
  Sparse IB, sparser:
    grid: {model.sparsity: [0.2, 0.1]}
  Sparse Norm-C:
    configs: sparse_norm_c
    grid: {model.sparsity: [0.4, 0.2, 0.1]}
  Sparse Norm: sparse_norm
  Task Only: task_only
  25% gold: semi_supervised
  Pipeline: pipeline
  Gold: gold
  Full: full
