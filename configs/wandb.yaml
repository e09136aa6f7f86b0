# Log to Weights & Biases. Run `wandb login` first, or add --wandb.offline true.
wandb:
  project: lightning-rationales
