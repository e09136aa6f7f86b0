# Short texts on a laptop: phrases, by a frozen encoder's state for each word. Give your table as --data.source.
data:
  class_path: TableDataModule
  init_args:
    unit: word
    window: whole
    batch_size: 32
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  backbone: WordStates
  shared_encoder: true
  method: Phrases
  sampler:
    class_path: SparseMAP
    init_args: {temperature: 1.0, transition: 0.6}  # the bonus for neighbours, which makes phrases of words
  objective: null
  sparsity: 0.15  # on average, unless validation rows have marked words
  length: Threshold
  aopc_thresholds: []  # each would encode every test text once more
trainer:
  max_epochs: 1
