# For docs/results.md: the laptop recipe on the words of Beer, at 15% and 10%.
base: [beer_quick]
seeds: [1, 2, 3]
rules: none
grid: {model.sparsity: [0.15, 0.1]}
scores: [test/token_f1_annotated, test/token_f1, test/mse, test/selected]
variants:
  Quick:
