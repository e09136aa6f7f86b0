# HardKuma gates, held to the target sparsity by a learned Lagrange multiplier.
model:
  sampler: HardKuma
  objective:
    class_path: ControlledL0
    init_args: {weight: 0.0, multiplier_lr: 0.01}
