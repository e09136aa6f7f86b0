# Hard Gumbel-softmax masks under the penalty Ω, as the papers of FR, DR, MCD, MRD, DAR, MGR and G-RAT have.
model:
  sampler:
    class_path: GumbelBernoulli
    init_args: {temperature: 1.0, straight_through: true}
  objective:
    class_path: SparsityContinuity
    init_args: {sparsity_weight: 10.0, continuity_weight: 10.0, pooled: true}  # FR's on Beer, beside a cross-entropy
