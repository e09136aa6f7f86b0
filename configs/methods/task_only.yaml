# No sparsity objective.
model:
  objective: null
