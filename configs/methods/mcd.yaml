# MCD: the explainer looks for a selection that the predictor reads as it reads the full text.
model:
  method: MCD
  shared_encoder: false
