# 3PLAYER: a third player predicts from what was left out, and the explainer tries to leave it nothing.
model:
  method: ThreePlayer
  shared_encoder: false
