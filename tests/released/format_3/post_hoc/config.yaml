format_version: 2
seed_everything: 0
model:
  classifier: classifier
  parts: 6
  batch_size: 32
  encoder: encoder
data:
  class_path: TableDataModule
  init_args:
    source: classes.csv
    unit: sentence
    language: en
