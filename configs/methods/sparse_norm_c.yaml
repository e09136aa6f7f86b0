# Sparse Norm-C: an L0 penalty above the target sparsity. Tune its weight for each task.
model:
  objective:
    class_path: ControlledL0
    init_args: {weight: 0.5}
