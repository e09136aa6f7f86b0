# The Gibbs marginals over masks within the budget.
model:
  sampler: StructuredSoftmax
  objective: null
