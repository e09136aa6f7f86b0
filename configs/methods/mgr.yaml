# MGR: three explainers, at different rates, share one predictor.
model:
  method: MGR
  shared_encoder: false
