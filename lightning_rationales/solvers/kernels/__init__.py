"""The loops that numba compiles. Most import it, so the operators import them only when they are called."""
