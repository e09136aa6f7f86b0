# Against collapse: the rationale's prediction must agree with a full-text one.
model:
  terms+: [Agreement]
