# For docs/results-papers.md: whole reviews on Movies, with no gold and with a quarter of it.
base: [movies_best, cpu]
seeds: [1]
baseline: last
scores: [test/task_f1, test/iou_f1_0.1, test/token_f1, test/selected]
variants:
  No gold:
    seeds: [1, 2, 3]
  25% gold:
    configs: semi_supervised
    seeds: [1, 2, 3]
