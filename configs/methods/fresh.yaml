# FRESH: a full-text teacher's attention selects, and a new predictor learns from that selection.
model:
  method: FRESH
  objective: null
  close_gaps: true
  # These are for the usual explainer, and this method has its own.
  shared_encoder: false
  position_bias: false
  priors: null
  sentence_weight: 0.0
