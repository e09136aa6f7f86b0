"""Making users' text inert. Any file may end up in a terminal, so every output passes through here."""

import re

# Escape codes, and the marks that reverse the direction of what follows.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def controls_replaced(text: str) -> str:
    """At the same length, so that offsets hold. Carriage returns stay."""
    return _CONTROL.sub("\ufffd", text)


def without_controls(text: str) -> str:
    return controls_replaced(text).replace("\r", "")
