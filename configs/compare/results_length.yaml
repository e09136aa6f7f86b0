# For docs/results-papers.md: what a shorter rationale costs on Movies. docs/length.png is its plots/scores_by_length.png.
base: [movies_sib, small]
settings: {model.faithfulness: false, model.case_against: false}
seeds: [1]
rules: none
scores: [test/task_f1, test/token_f1, test/selected]
grid: {model.sparsity: [0.05, 0.1, 0.2, 0.4, 0.7]}
variants:
  Sparse IB:
  last: last
  random: random
