"""What a check gives."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

_SHORTCUT_UNQUOTED = (
    "One phrase is selected in much of a class, and gives the label away. The run's findings.json quotes it."
)


@dataclass(frozen=True)
class Finding:
    """A reason not to trust a run, in plain words. docs/trust.md lists the kinds."""

    kind: str
    message: str


def for_export(findings: Iterable[Finding]) -> list[dict[str, str]]:
    """As plain data with none of the documents' text, for a model that may be given to others."""
    unquoted = (Finding(f.kind, _SHORTCUT_UNQUOTED) if f.kind == "shortcut" else f for f in findings)
    return [asdict(finding) for finding in dict.fromkeys(unquoted)]
