# Rationales for a classifier that you have already. Give it as --model.classifier, and texts as --data.source.
data:
  class_path: TableDataModule
  init_args:
    unit: sentence
model:
  classifier: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
