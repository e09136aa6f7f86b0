# The rule that selects units at random.
model:
  sampler: RandomUnits
  objective: null
