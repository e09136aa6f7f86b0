# MCD for pretrained encoders: a frozen teacher gives the full text's prediction.
model:
  method: BertMCD
  shared_encoder: false
