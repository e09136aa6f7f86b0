# A2R: the explainer learns as soft attention, and the predictor reads its top units.
model:
  method: A2R
  shared_encoder: true
  objective: null
