# For docs/results.md: table_quick beside models of the whole text. Give the table as --data.source.
base: [table_quick]
seeds: [1]
rules: none  # where a table has gold, each run scores them at its own lengths
baseline: MiniLM on the whole text
scores: [test/task_f1_macro, test/task_f1, test/linear_score, test/selected, test/contested]
variants:
  Quick:
  MiniLM on the whole text:
    configs: full
    settings: {model.backbone: Unitwise}
  N-grams alone:
    settings:
      model.encoder: null
      model.backbone: [NGrams, {class_path: NGrams, init_args: {analyzer: char}}]
