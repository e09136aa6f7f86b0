# A tiny encoder and its learning rates, for a machine without a GPU.
model:
  encoder: google/bert_uncased_L-2_H-128_A-2
  explainer_lr: 2.0e-4
  predictor_lr: 2.0e-4
  head_lr: 1.0e-3
  embedding_lr: 3.0e-3  # two layers learn little, so most of the task goes into the word embeddings
  lr_schedule: linear
  attention_dropout: 0.0  # it takes attention off the CPU's fused kernel
trainer:
  accelerator: cpu
  max_epochs: 2
