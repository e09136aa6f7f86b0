# DR: the predictor's learning rate follows the share of the text that it is given.
model:
  method: DR
  shared_encoder: false
