"""`small_test`: too few test rows for the score to mean much."""

from collections.abc import Iterator

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding

# With fewer, the 95% interval of an accuracy of 0.8 is wider than ±0.11: more than lies between a good model
# and a poor one.
_FEWEST_ROWS = 50


def check(evidence: Evidence) -> Iterator[Finding]:
    rows = len(evidence.judged)
    if evidence.split != "test":
        yield Finding(
            "small_test",
            "No test row was scored. These scores are of the validation rows, which also choose the checkpoint, "
            "so expect worse on new text.",
        )
    elif rows < _FEWEST_ROWS:
        yield Finding(
            "small_test",
            f"The scores rest on {rows} test row{'s' * (rows > 1)}, and may be far from those on new text. "
            f"Test on {_FEWEST_ROWS} or more.",
        )
