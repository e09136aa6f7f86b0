# The field's methods on HateXplain: one GRU, two passes over the data, and two settings each.
base: [hatexplain_gru]
settings: {trainer.max_epochs: 2}
seeds: [1, 2]
tuning_seeds: 1
rules: untrained
baseline: Lei et al.
tune_on: val/token_f1
scores: [test/task_f1, test/token_f1, test/token_f1_annotated, test/selected]
variants:
  Lei et al.:
    configs: [straight_through]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: &continuity {model.objective.continuity_weight: [0.0, 0.3]}
  FR:
    configs: [straight_through, fr]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  A2R:
    configs: a2r
    tune: {model.method.weight: [1.0, 0.1]}
  Sparse IB:
    tune: {model.objective.beta: [1.0, 0.1]}
  SparseMAP:
    configs: sparsemap
    settings: {model.sampler.temperature: 2.0}
    tune: {model.sampler.transition: [0.0, 1.0]}
  DR:
    configs: [straight_through, dr]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  MCD:
    configs: [straight_through, mcd]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  MGR:
    configs: [straight_through, mgr]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  DAR:
    configs: [straight_through, dar]
    settings: {model.objective.sparsity_weight: 1.0, model.method.teacher_epochs: 1}
    tune: *continuity
  BERT MCD:
    configs: [straight_through, bert_mcd]
    settings: {model.objective.sparsity_weight: 1.0, model.method.teacher_epochs: 1}
    tune: *continuity
  MRD:
    configs: [straight_through, mrd]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  G-RAT:
    configs: [straight_through, grat]
    settings: {model.objective.sparsity_weight: 1.0, model.method.guider_epochs: 1, model.method.decay: 0.004}
    tune: *continuity
  3PLAYER:
    configs: [straight_through, three_player]
    settings: {model.objective.sparsity_weight: 1.0}
    tune: *continuity
  Noise injection:
    configs: noise_injection
    tune: {model.method.noise: [0.1, 0.3]}
  FRESH:
    configs: [sparsemap, fresh]
    settings: {model.method.teacher_epochs: 1}
    tune: {model.sampler.transition: [0.0, 8.0]}
  Best word:
    configs: best_sentence
    tune: {model.method.logit_temperature: [0.1, 1.0]}
