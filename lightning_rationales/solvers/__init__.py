"""Structured selection on a chain of units, under a budget: tensors in, tensors out.

A *structure* is a 0/1 vector z over a row's units with at most (or exactly) `budget` ones. Its score is
`Σ s_i z_i + Σ r_i z_i z_{i+1}`. The three operators differ in how they summarise the structures.

Apart from those, `linear.py` and `penalties.py` solve linear models, on the features that `rows.py` holds.
"""
