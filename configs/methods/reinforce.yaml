# Hard masks, trained by REINFORCE.
model:
  sampler: Reinforce
