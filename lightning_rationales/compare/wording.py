"""What a comparison says beside its tables: what it is of, the reasons for doubt, and the notes."""

from collections import defaultdict
from collections.abc import Sequence

from lightning_rationales.compare.plan import Comparison
from lightning_rationales.compare.rows import describe
from lightning_rationales.compare.summary import Result
from lightning_rationales.reports.glossary import finding_title
from lightning_rationales.runs.naming import data_in_words, encoder_in_words


def subject(results: Sequence[Result]) -> tuple[str, str]:
    """The names of the data, and of the encoders."""
    configs = [job.setup.config for result in results for job in result.row.jobs]
    data = "; ".join(dict.fromkeys(map(data_in_words, configs)))
    return data, "; ".join(dict.fromkeys(map(encoder_in_words, configs)))


def doubts(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Titles and messages. A row's seeds are shown by the first with each kind, and like messages are joined."""
    rows_with = defaultdict(list)
    for result in results:
        for kind, seeds in result.seeds_with.items():
            first = next(findings for findings in result.findings if any(f.kind == kind for f in findings))
            message = " ".join(finding.message for finding in first if finding.kind == kind)
            share = f" ({seeds} of {len(result.jobs)} seeds)" * (len(result.jobs) > 1)
            rows_with[kind, message].append(result.row.name + share)
    collapses_first = sorted(rows_with.items(), key=lambda entry: entry[0][0] != "collapse")
    found = [(f"{finding_title(kind)}, in {', '.join(rows)}", message) for (kind, message), rows in collapses_first]
    if single := [result.row.name for result in results if result.row.is_trained and len(result.jobs) == 1]:
        message = "Another seed can move a score by more than the methods differ. Give the comparison three or more."
        found.insert(0, (f"Only one seed, in {', '.join(single)}", message))
    return found


def notes(comparison: Comparison, results: Sequence[Result]) -> list[str]:
    monitors = sorted({result.row.monitor for result in results if result.row.is_trained})
    lines = [
        "A score is the mean ± the standard deviation (least to most) over the seeds.",
        f"Checkpoints were chosen on {' or '.join(monitors)}.",
    ]
    lines += [
        f"{result.row.name}: {describe(result.tuned)} was chosen from {len(result.row.candidates)} settings, "
        f"on {result.row.criterion}."
        for result in results
        if result.tuned
    ]
    if any(result.differences for result in results):
        lines.append("A difference has its 95% interval, from a paired bootstrap over seeds and test examples.")
    if not all(result.row.is_trained for result in results):
        lines.append("No predictor was trained for the rules, so they have rationale scores only.")
    if any("test/linear_score" in result.values for result in results):
        lines.append(
            "The full-text row is TF-IDF under a linear model. For the encoder's, add a variant with the overlay full."
        )
    return lines
