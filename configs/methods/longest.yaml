# The rule that selects the units with the most words.
model:
  sampler: LongestUnits
  objective: null
