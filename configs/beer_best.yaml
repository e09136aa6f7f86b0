# The best transformer recipe found for Beer, for a GPU. On a CPU, beer_quick scores higher.
# Its settings were chosen on aroma at 10% of the words, on the first 200 annotated reviews.
data:
  class_path: BeerDataModule
  init_args:
    aspect: aroma
    unit: word
    window: whole
    chunk_length: 96
    batch_size: 32
    tuning_reviews: 200
model:
  encoder: google-bert/bert-base-uncased
  sparsity: 0.1
  shared_encoder: true
  pooling: mean
  predictor_pooling: mean
  position_bias: true
  sentence_weight: 0.6
  sampler:
    class_path: GaussianSparseMAP
    init_args: {sigma: 0.5, temperature: 2.0, transition: 4.0, exact_budget: true}
  objective: null
