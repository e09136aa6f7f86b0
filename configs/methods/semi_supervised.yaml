# A quarter of the training examples keep their gold rationale, and supervise the explainer.
data:
  gold_share: 0.25
model:
  terms+: [Supervision]
