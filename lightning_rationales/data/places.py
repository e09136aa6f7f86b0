"""Naming rows in messages."""

from collections.abc import Sequence

PLACES_SHOWN = 8


def listed(places: Sequence[str]) -> str:
    """Places as "reviews.csv, line 3, line 9 and 12 more"."""
    file = places[0].rpartition(" ")[0].rpartition(", ")[0]
    shown = [places[0], *(place.removeprefix(f"{file}, ") for place in places[1:PLACES_SHOWN])]
    return ", ".join(shown) + (f" and {len(places) - len(shown):,} more" if len(places) > len(shown) else "")
