# Every GPU of this machine, in mixed precision. The batch size is for each of them.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
  precision: bf16-mixed  # 16-mixed on GPUs older than Ampere
