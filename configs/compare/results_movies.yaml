# For docs/results.md: movies_quick with each way to select, beside the linear model and the rules.
base: [movies_quick]
settings: {model.method.backs_answer: true}
seeds: [1]
baseline: random
scores: [test/task_f1, test/linear_score, test/iou_f1_0.1, test/token_f1]
variants:
  Sparse IB:
    seeds: [1, 2, 3]
  25% gold:
    configs: semi_supervised
    seeds: [1, 2, 3]
  Task Only: task_only
  Sparse Norm: sparse_norm
  SparseMAP: sparsemap
