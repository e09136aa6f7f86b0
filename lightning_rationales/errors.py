"""The exceptions that the command line turns into a short message."""


class InputError(ValueError):
    """A mistake in the user's files or settings. The message names the place and the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on. The message says why, and what is left on disk."""
