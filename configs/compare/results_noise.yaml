# For docs/results-papers.md: each noise of Sklaviadis (2024) on Beer aroma, at its best settings there.
base: beer_slides
settings: {model.faithfulness: false, model.case_against: false}
rules: untrained
baseline: No noise
scores: [test/token_f1_annotated, test/mse]
variants:
  No noise:
  Gumbel:
    configs: gumbel_sparsemap
    settings: {model.sampler.temperature: 0.1, model.sampler.transition: 0.5, model.sampler.scale: 0.01}
  Gaussian:
    configs: gaussian_sparsemap
    settings: {model.sampler.temperature: 0.1, model.sampler.transition: 0.01}
  Learned Gaussian:
    configs: gaussian_sparsemap
    settings: {model.sampler.temperature: 0.1, model.sampler.transition: 1.0, model.sampler.learn_sigma: true}
  Correlated Gaussian:
    configs: gaussian_sparsemap
    settings:
      model.sampler.temperature: 0.1
      model.sampler.transition: 1.5
      model.sampler.learn_sigma: true
      model.sampler.correlation_length: 5.0
