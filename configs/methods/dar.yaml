# DAR: a frozen full-text teacher must also get the label from the selection.
model:
  method: DAR
  shared_encoder: false
