# G-RAT: the explainer follows a full-text guider's attention, and later its answer.
model:
  method: GRAT
  shared_encoder: false
