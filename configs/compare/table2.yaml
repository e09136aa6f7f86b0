# Table 2 of Paranjape et al. (2020): the sparsity of sampled masks. For another task, add its recipe.
base: movies_sib
rules: untrained
scores: [test/sampled_sparsity, test/sampled_sparsity_var, test/iou_f1_0.1]
variants:
  Sparse Norm-C: sparse_norm_c
  Sparse IB:
