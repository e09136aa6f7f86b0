# The rule that selects the first units.
model:
  sampler: FirstUnits
  objective: null
