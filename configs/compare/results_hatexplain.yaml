# Sparse IB on the words of HateXplain, at the price that suits the validation rationales best.
base: [hatexplain_gru]
settings:
  trainer.max_epochs: 2
  model.objective.beta: 0.1
  model.case_against: false
  model.length: {class_path: Threshold, init_args: {at_least: 0}}  # a normal post has no rationale
seeds: [1, 2, 3]
rules: none
scores: [test/task_f1, test/token_f1, test/rule_last_token_f1, test/rule_random_token_f1, test/selected]
variants:
  Sparse IB:
