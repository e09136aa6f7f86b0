"""Ways to turn text into vectors, one a file."""
