format_version: 2
seed_everything: 1
monitor: null
patience: 3
data:
  init_args:
    source: classes.csv
    unit: sentence
    window: whole
    max_sentences: null
    max_length: 48
    chunk_length: null
    ignore: null
    gold_share: 1.0
    seed: 0
    batch_size: 8
    eval_batch_size: 32
    num_workers: 0
    corrections: null
    text_column: text
    label_column: label
    query_column: null
    rationale_column: null
    rationale_unit: null
    skip_bad_rationales: false
    id_column: null
    split_column: null
    group_column: null
    task_type: auto
    label_separator: ''
    columns: null
    val_share: 0.1
    test_share: 0.1
    allow_overlap: false
    language: en
    encoding: null
    quote: null
    decimal: null
    sheet: null
  class_path: lightning_rationales.TableDataModule
model:
  encoder: encoder
  sampler:
    class_path: tests.released.annealed_sampler.Annealed
    init_args:
      decay: 0.9
      temperature: 0.7
      straight_through: false
  objective:
    init_args:
      beta: 0.1
      reduction: mean
    class_path: lightning_rationales.KLPrior
  terms: null
  method: null
  backbone: null
  predictor_backbone: null
  length:
    init_args:
      share: null
      standardise: false
      at_least: 1
    class_path: lightning_rationales.Threshold
  sparsity: 0.2
  budget: null
  max_words: 8
  pooling: mean
  predictor_pooling: mean
  close_gaps: null
  dropout: null
  attention_dropout: null
  activation_gb: null
  position_bias: false
  priors: null
  sentence_weight: 0.0
  explainer_lr: 5.0e-05
  predictor_lr: 5.0e-05
  head_lr: 0.01
  embedding_lr: null
  predictor_slowdown: 1.0
  lr_schedule: constant
  weight_decay: 0.0
  class_weights: auto
  label_smoothing: 0.0
  shared_encoder: true
  frozen_explainer_layers: null
  frozen_predictor_layers: null
  aopc_thresholds:
  - 0.01
  - 0.05
  - 0.1
  - 0.2
  - 0.5
  faithfulness: true
  case_against: true
  compile: false
  lr_scheduler_interval: null
optimizer:
  init_args:
    lr: 0.01
    momentum: 0.9
    dampening: 0.0
    nesterov: false
    maximize: false
    foreach: null
    differentiable: false
    fused: null
  class_path: torch.optim.SGD
lr_scheduler:
  init_args:
    share: 0.05
    decay: linear
    total_steps: null
    preliminary_steps: null
  class_path: lightning_rationales.WarmUp
wandb:
  project: null
  entity: null
  group: null
  name: null
  tags: null
  offline: false
  documents: null
  keys: {}
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
