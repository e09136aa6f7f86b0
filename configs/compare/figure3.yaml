# Figure 3 of Paranjape et al. (2020): scores against the share of gold, on MultiRC. Or add --config fever_sib.
base: multirc_sib
scores: [test/task_f1, test/iou_f1_0.1]
variants:
  Sparse IB:
  Semi-supervised:
    configs: semi_supervised
    grid: {data.gold_share: [0.1, 0.25, 0.5, 0.75, 1.0]}
  Full: full
baseline: Sparse IB
