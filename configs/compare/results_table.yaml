# For docs/results.md: table_quick beside models of the whole text. Give the table as --data.source.
base: [table_quick]
seeds: [1]
rules: none  # a table has no gold to score them on
baseline: MiniLM on the whole text
scores: [test/task_f1_macro, test/linear_score, test/selected]
variants:
  Quick:
    seeds: [1, 2, 3]
  MiniLM on the whole text:
    configs: full
    settings: {model.backbone: Unitwise}
  N-grams alone:
    settings:
      model.encoder: null
      model.backbone: [NGrams, {class_path: NGrams, init_args: {analyzer: char}}]
