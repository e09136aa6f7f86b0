# A first run on synthetic reviews that the package generates: under a minute on a CPU.
data:
  class_path: DemoDataModule
model:
  encoder: google/bert_uncased_L-2_H-128_A-2
  sparsity: 0.2
  pooling: mean
  explainer_lr: 2.0e-4
  predictor_lr: 2.0e-4
  head_lr: 1.0e-3
  attention_dropout: 0.0
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}
trainer:
  accelerator: cpu
  max_epochs: 3
