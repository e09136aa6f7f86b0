"""The exceptions that the command line turns into a short message."""


class InputError(ValueError):
    """A mistake in the user's files or settings. The message names the place and the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on. The message says why, and what is left on disk."""


def require(condition: object, message: str) -> None:
    """Refuse a setting unless `condition` holds."""
    if not condition:
        raise InputError(message)


def check_format(found: object, newest: int, what: str) -> None:
    """Refuse a stored file that a later release wrote, or that carries no format version."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise InputError(f"{what} has no valid format_version (found {found!r}).")
    require(
        found <= newest,
        f"{what} has format version {found}, and this release reads versions up to {newest}. "
        "Upgrade lightning-rationales.",
    )
