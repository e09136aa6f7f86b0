# The laptop recipe on the words of Beer: 15% of the words in all, against 15% of every review.
base: [beer_quick]
seeds: [1, 2, 3]
rules: none
baseline: Fixed share
scores: [test/token_f1, test/token_f1_annotated, test/rule_random_token_f1, test/mse, test/selected]
variants:
  One price:
  Fixed share:
    settings: {model.sparsity: 0.15}
