# FRESH: a full-text teacher's attention selects, and a new predictor learns from that selection.
model:
  method: FRESH
  objective: null
  close_gaps: true
