# For a `_sib` recipe on a CPU: a frozen sentence encoder reads each unit once, and only the heads learn.
model:
  encoder: intfloat/e5-small-v2
  backbone:
    class_path: Unitwise
    init_args: {prompt: "query: ", standardise: true}
  shared_encoder: true
  objective:
    class_path: KLPrior
    init_args: {beta: 0.1}  # at the paper's 1, a linear explainer learns too little
  head_lr: 1.0e-2
  lr_schedule: linear
trainer:
  max_epochs: 8
monitor: val/loss  # a task score on a few hundred rows would often pick an early epoch by chance
