# For docs/results.md: Evidence Inference on a laptop, beside the linear model and the rules.
base: [evidence_inference_quick]
seeds: [1]
rules: none  # each run scores their rationales, and a predictor for each would cost as much as the run
scores: [test/task_f1, test/linear_score, test/iou_f1_0.1, test/rule_overlap_iou_f1_0.1, test/rule_first_iou_f1_0.1]
variants:
  Quick:
