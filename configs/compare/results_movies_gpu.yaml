# For docs/results-papers.md: the paper's recipe and our best, with BERT-base on a GPU. `make gpu` runs it.
base: [movies_sib]
settings: {trainer.devices: 1, trainer.precision: bf16-mixed}
seeds: [1, 2, 3]
rules: untrained
baseline: movies_sib
variants:
  movies_sib:
  movies_best:
    configs: movies_best
    settings: {data.max_sentences: null}
