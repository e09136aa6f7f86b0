# FR: the explainer and the predictor share one encoder.
model:
  method: Joint
  shared_encoder: true
