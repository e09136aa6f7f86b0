"""Comparisons: variants by settings by seeds, each an ordinary run."""
