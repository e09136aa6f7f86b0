"""Finding and stacking configs, and laying flags over them."""
