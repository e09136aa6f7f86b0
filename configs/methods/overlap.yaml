# The rule that selects the units that overlap most with the query.
model:
  sampler: OverlapUnits
  objective: null
