# Sparse Norm: an L0 penalty. Tune its weight for each task.
model:
  objective:
    class_path: L0
    init_args: {weight: 0.05}
