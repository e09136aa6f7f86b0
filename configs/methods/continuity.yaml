# Adds a penalty on gaps between selected units.
model:
  terms+: [Continuity]
