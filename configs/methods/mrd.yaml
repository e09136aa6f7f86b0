# MRD: the explainer looks for the units whose removal changes the prediction most.
model:
  method: MRD
  shared_encoder: false
