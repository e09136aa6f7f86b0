"""Scores and findings in words."""

import re

_SCORES = {
    "task_f1": ("F1", "Precision and recall in one, averaged over the classes by their size. 1 is perfect."),
    "task_f1_macro": ("Macro F1", "Precision and recall in one, with every class counting alike."),
    "task_f1_micro": ("Micro F1", "Precision and recall in one, over every label of every row. 1 is perfect."),
    "accuracy": ("Accuracy", "The share of the answers that are right."),
    "mse": ("Mean squared error", "On the labels' own scale. 0 is perfect."),
    "loss": ("Loss", "The mean task loss of the answers, with the classes weighted as in training."),
    "ece": ("Calibration error", "The mean gap between confidence and accuracy (ECE). 0 is perfect."),
    "contested": (
        "Contested",
        "The share of the answers against which the text that was left out makes a strong case.",
    ),
    "accuracy_contested": ("Accuracy where contested", "The share of the contested answers that are right."),
    "accuracy_uncontested": ("Accuracy elsewhere", "The share of the other answers that are right."),
    "constant_score": ("Constant answer", "The score of always giving the commonest training label, or the mean."),
    "linear_score": ("Linear model", "The score of a linear model that reads the whole text's words."),
    "iou_f1": ("Span F1", "How well selected spans match gold ones, when half of their union must be shared."),
    "iou_f1_0.1": ("Loose span F1", "How well selected spans match gold ones, when a tenth must be shared."),
    "token_f1": ("Token F1", "How well the selected words match the gold ones. 1 is perfect."),
    "token_precision": ("Token precision", "The share of the selected words that are gold."),
    "token_recall": ("Token recall", "The share of the gold words that are selected."),
    "token_f1_macro": ("Token F1 by document", "The mean of each document's token F1."),
    "token_f1_annotated": ("Token F1 where there is gold", "From mean precision and recall in documents with gold."),
    "auprc": ("Ranking of gold", "How well the explainer ranks gold words above the rest (AUPRC)."),
    "gold_in_window": ("Gold within reach", "The share of the gold words that the explainer could see."),
    "comprehensiveness": ("Comprehensiveness", "How far the answer's probability falls on the unselected text."),
    "sufficiency": ("Sufficiency", "How far it falls on the rationale alone: always 0, as nothing else is read."),
    "holds": ("The answer holds", "The share of the texts whose rationale alone gets the same answer."),
    "selected": ("Selected", "The share of the words that is selected."),
    "sampled_sparsity": ("Kept in training", "The share of the units that a training mask keeps."),
    "sampled_sparsity_var": ("Variance of that share", "How much the share that a training mask keeps varies."),
    "seed_agreement": ("Seeds' agreement", "The token F1 between two seeds' rationales, and that of blind choices."),
    "evalx_auroc": ("Independent reader: AUROC", "How well it ranks each class above the rest. 0.5 is chance."),
}
_FINDINGS = {
    "collapse": "The model has collapsed",
    "below_baseline": "A simple baseline does as well",
    "weak_class": "It is weak on some classes",
    "small_test": "Too little was tested",
    "position": "It selects by position",
    "near_duplicates": "Test rows repeat training rows",
    "shortcut": "It may have learned a shortcut",
    "encodes_label": "The rationales may be a code",
    "distractible": "One sentence can mislead it",
}
DOUBTS, NO_DOUBTS = "Reasons for doubt", "What was checked"
_CURVES = {"task_loss": "Task loss", "sparsity_loss": "Sparsity loss", "kept": "Share of the units kept"}
RULES = {
    "first": "the first {unit}s",
    "last": "the last {unit}s",
    "random": "{unit}s at random",
    "longest": "the longest {unit}s",
    "overlap": "the {unit}s most like the query",
}
_INSERTS = {
    "unrelated": "a sentence that says little, from a text with another label",
    "opposed": "the most telling sentence of a text with another label",
    "query": "a sentence made from the query",
}


def finding_title(kind: str) -> str:
    return f"{_FINDINGS[kind]} ({kind})" if kind in _FINDINGS else kind


def checks_in_words(found_any: bool, is_audited: bool = False) -> str:
    """What the checks cover and what they do not, so that no finding is not taken for a good model."""
    faults = "collapse, weak classes, a better simple baseline, selection by position, repeated rows, shortcut phrases"
    if is_audited:
        faults += ", rationales that are a code, inserts that mislead"
    outcome = "" if found_any else ", and found none"
    audit = "" if is_audited else " lr-cli audit adds two slower checks."
    return (
        f"The checks looked for {faults} and too few test rows{outcome}. They cannot tell whether the rationales "
        f"make sense to a person, or how the model does on other kinds of text.{audit}"
    )


def curve_title(key: str) -> str:
    split, _, name = key.partition("/")
    return f"{_CURVES.get(name) or in_words(name)[0]}, in {'training' if split == 'train' else 'validation'}"


def in_words(score: str) -> tuple[str, str]:
    """The name and the meaning of a score, given without its split."""
    if score in _SCORES:
        return _SCORES[score]
    if rule := re.fullmatch(r"rule_([a-z]+)_(.+)", score):
        taken = RULES.get(rule[1], rule[1]).format(unit="unit")
        return f"{in_words(rule[2])[0]} of the {rule[1]} rule", f"That of taking {taken}, as many as the model took."
    if reader := re.fullmatch(r"evalx_(.+)", score):
        meaning = "What a reader trained on random selections gets from the model's rationales (EVAL-X)."
        return f"Independent reader: {in_words(reader[1])[0]}", meaning
    if insert := re.fullmatch(r"addtext_([a-z]+)_(?:selected|(.+)_(before|after))", score):
        kind, task_score, when = insert.groups()
        if when:
            return f"{in_words(task_score)[0]} {when} the {kind} insert", f"The insert is {_INSERTS[kind]} (AddText)."
        return f"The {kind} insert is selected", "The share of the texts in which it is."
    return score, ""
