# For docs/results-papers.md: no noise, Gaussian and Gumbel noise at one transition, on Beer aroma.
base: [beer_best, cpu]
seeds: [1]
rules: untrained
baseline: No noise
scores: [test/token_f1_annotated, test/mse, test/selected]
variants:
  Gaussian:
    seeds: [1, 2, 3]
  No noise:
    configs: sparsemap
    settings: {model.sampler.temperature: 2.0, model.sampler.transition: 4.0, model.sampler.exact_budget: true}
  Gumbel:
    configs: gumbel_sparsemap
    settings:
      model.sampler.temperature: 2.0
      model.sampler.transition: 4.0
      model.sampler.exact_budget: true
      model.sampler.scale: 0.4  # a deviation of 0.51, like the Gaussian's
  Gaussian at 15%:
    settings: {model.sparsity: 0.15}
