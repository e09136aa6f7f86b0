"""Scores by ERASER's rules. Each example gives counts, the counts are summed, and scores come from sums."""
