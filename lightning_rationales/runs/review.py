"""Judging a run from its answers: its scores, its findings, and the page that shows them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from lightning_rationales.audit.checks import quick_checks
from lightning_rationales.audit.evidence import Answered, Evidence, Sample
from lightning_rationales.audit.findings import Finding, for_export
from lightning_rationales.config.files import Config
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import read_answered
from lightning_rationales.errors import InputError
from lightning_rationales.files import read_text, write_json
from lightning_rationales.inference.explaining import Explaining
from lightning_rationales.network.network import Network
from lightning_rationales.records import Example, Prediction
from lightning_rationales.reports.glossary import finding_title
from lightning_rationales.reports.pages import RunPage
from lightning_rationales.reports.passages import Case
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.logs import read_curves
from lightning_rationales.runs.wording import checkpoint_in_words, data_in_words, parts_in_words, reading_in_words
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.training.evaluation import Evaluated

_VAL_SHARE_OF_TIME = 0.2


def gather_evidence(
    data: RationaleDataModule, answered: Mapping[str, Answered], sampler: MaskSampler, model: Network | None = None
) -> Evidence:
    """Without the model, the checks see only its stored answers."""
    task = data.task if model is None else model.task

    def sample(name: str, share_of_time: float) -> Sample:
        if name not in data.summary.splits:
            return Sample([], 0)
        split = data.split(name)
        # Without the ignored phrases, which the baselines must not learn from either.
        return Sample.draw(task, len(split), lambda index: replace(split[index].read, original=None), share_of_time)

    scored = {split: pairs for split, pairs in answered.items() if pairs}
    predict = None if model is None else partial(_predict, model, data)
    return Evidence(
        task, sample("train", 1), sample("val", _VAL_SHARE_OF_TIME), scored, sampler.needs_explainer, predict
    )


def _predict(model: Network, data: RationaleDataModule, examples: Sequence[Example]) -> list[Prediction]:
    rows = [encode(example, data.vocabulary, model.task.reading) for example in examples]
    return Explaining(model, data.vocabulary, batch_size=data.eval_batch_size).predictions(rows)


def stored_answers(folder: RunFolder, data: RationaleDataModule) -> dict[str, Answered]:
    splits = (split for split in ("val", "test") if folder.results(split).is_file())
    return {split: read_answered(folder.results(split), data.examples(split)) for split in splits}


def stored_findings(folder: RunFolder) -> list[Finding] | None:
    """None for a run from before there were findings."""
    path = folder.findings
    try:
        return [Finding(**entry) for entry in json.loads(read_text(path))] if path.is_file() else None
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). `lr-cli audit {folder.path}` writes it again.") from None


def titled(findings: Sequence[Finding]) -> list[tuple[str, str]]:
    return [(finding_title(finding.kind), finding.message) for finding in findings]


@dataclass
class Review:
    evidence: Evidence
    scores: dict[str, float]
    findings: list[Finding] | None  # None: the model is untrained, so there is nothing to check
    audit_scores: dict[str, float] = field(default_factory=dict)

    @property
    def cases(self) -> list[Case]:
        return [Case.of(*pair) for pair in self.evidence.answered.get(self.evidence.split, ())]

    def for_export(self) -> dict[str, Any]:
        """What an exported model's description holds of it."""
        findings = None if self.findings is None else for_export(self.findings)
        return {"scores": self.scores | self.audit_scores, "findings": findings}

    def write(self, folder: RunFolder, config: Config, data: RationaleDataModule, facts: Mapping[str, Any]) -> None:
        """The report and the findings."""
        evidence, split, curves = self.evidence, self.evidence.split, read_curves(folder.curves)
        RunPage(
            data=data_in_words(config),
            reading=reading_in_words(evidence.task, self.scores.get(f"{split}/selected")),
            parts=parts_in_words(config),
            task=evidence.task,
            config=config,
            notes=[line for _, line in data.summary.in_brief()],
            findings=None if self.findings is None else titled(self.findings),
            is_audited=bool(self.audit_scores),
            scores=self.scores | self.audit_scores,
            curves=curves,
            checkpoint=checkpoint_in_words(facts, curves),
            split=split,
            cases=self.cases,
            totals=evidence.totals.get(split, {}),
            linear_answers=evidence.linear_answers.get(split, ()),
            choices=evidence.choices.get(split, ()),
            phrases=evidence.phrases.get(split, {}),
        ).write(folder.report)
        if self.audit_scores:
            write_json(folder.audit, self.audit_scores)
        else:
            folder.audit.unlink(missing_ok=True)  # a resumed run is another model
        if self.findings is not None:
            write_json(folder.findings, [asdict(finding) for finding in self.findings])


def review_of(
    data: RationaleDataModule, model: Network, evaluated: Mapping[str, Evaluated], is_trained: bool
) -> Review:
    """That of a run which has just ended."""
    evidence = gather_evidence(data, {split: one.answered for split, one in evaluated.items()}, model.sampler, model)
    if not is_trained:
        evidence = replace(evidence, task=replace(evidence.task, constant=None), train=Sample([], 0))  # no baselines
        return Review(evidence, evidence.scores, None)
    evidence.totals = {split: one.totals for split, one in evaluated.items()}  # counted already
    return Review(evidence, evidence.scores, quick_checks(evidence))
