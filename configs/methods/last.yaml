# The rule that selects the last units.
model:
  sampler: LastUnits
  objective: null
