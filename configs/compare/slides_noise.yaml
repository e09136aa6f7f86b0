# The transition-by-noise tables of Sklaviadis (2024), on Beer. Choose the aspect with --data.aspect.
base: beer_sparsemap
# The slides' scores are on SPECTRA's scale: their temperature of 0.05 is 0.1 here.
settings: {model.sampler.temperature: 0.1}
seeds: [1]
rules: untrained
baseline: No noise
scores: [test/token_f1_annotated, test/mse]
grid: {model.sampler.transition: [0.0, 0.001, 0.01, 0.1, 0.5, 1.0, 1.5]}
variants:
  No noise:
    configs: sparsemap
    settings: {model.sampler.temperature: 0.1}
  Gaussian:
    settings: {model.sampler.sigma: 1.0}
  Learned Gaussian:
    settings: {model.sampler.sigma: 1.0, model.sampler.learn_sigma: true}
  Correlated Gaussian:
    settings: {model.sampler.sigma: 1.0, model.sampler.learn_sigma: true, model.sampler.correlation_length: 5.0}
  Gumbel:
    configs: gumbel_sparsemap
    settings: {model.sampler.temperature: 0.1}
    grid: {model.sampler.scale: [0.001, 0.01, 0.1, 0.5, 1.0, 1.5]}
