import copy
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lightning_rationales as lr
from lightning_rationales.compare.plan import plan, read_comparison
from lightning_rationales.config import files, stacking
from lightning_rationales.config.command_line import CommandLine
from lightning_rationales.runs.setup import parse
from tests.corpora import table_rows, write_beer, write_csv, write_reviews

SHIPPED = {name: path for name, path in files.shipped().items() if name != "existing_classifier"}  # it has no Trainer
COMPARISONS = [name for name in SHIPPED if name.startswith("compare/")]
RECIPES = [name for name, path in SHIPPED.items() if "class_path" in files.read(path).get("data", {})]
OVERLAYS = [name for name in SHIPPED if name not in RECIPES + COMPARISONS]


def resolved(*arguments):
    return parse("fit", list(map(str, arguments))).config


def defaults_of(kind):
    return {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_builds_its_parts(name):
    setup = parse("fit", ["-c", name, "-c", "cpu"])
    assert isinstance(setup.parts["sampler"], lr.MaskSampler)
    assert setup.data().encoder == "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Arguments with settings that no overlay has, and what they resolve to."""
    path = tmp_path_factory.mktemp("odd") / "odd.yaml"
    parts = {"sampler": {"temperature": 0.123}, "objective": {"class_path": "L0", "weight": 0.123}}
    path.write_text(yaml.safe_dump({"model": parts}))
    arguments = ["-c", "movies_sib", "-c", path]
    return arguments, resolved(*arguments)


def part_as_given(given, old):
    """A part of an overlay, resolved: it keeps the old settings only if it keeps the old class."""
    if given is None:
        return None
    given = {"class_path": given} if isinstance(given, str) else given
    class_path = f"lightning_rationales.{given['class_path']}"
    stays = old and old["class_path"] == class_path
    inherited = old["init_args"] if stays else defaults_of(getattr(lr, given["class_path"]))
    arguments = inherited | given.get("init_args", {})
    return {"class_path": class_path} | ({"init_args": arguments} if arguments else {})


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_changes_what_it_names_and_nothing_else(name, odd):
    arguments, before = odd
    expected = copy.deepcopy(before)
    for section, settings in files.read(SHIPPED[name]).items():
        if not isinstance(settings, dict):
            expected[section] = settings
            continue
        for key, value in settings.items():
            if section == "data":
                expected["data"]["init_args"][key] = value
            elif key == "terms+":
                expected["model"]["terms"] = [part_as_given(term, None) for term in value]
            elif f"{section}.{key}" in stacking.PART_KEYS:
                expected["model"][key] = part_as_given(value, before["model"][key])
            else:
                expected[section][key] = value
    assert resolved(*arguments, "-c", name) == expected != before


def test_a_recipe_does_not_undo_an_overlay_that_came_first():
    assert resolved("-c", "cpu", "-c", "table") == resolved("-c", "table", "-c", "cpu")
    assert CommandLine.of(["-c", "cpu", "-c", "table"]).name == "table"


def test_a_users_recipe_that_undoes_an_overlay_says_so(caplog):
    Path("mine.yaml").write_text("{data: MoviesDataModule, model: {head_lr: 0.5}}")
    assert resolved("-c", "cpu", "-c", "mine.yaml")["model"]["head_lr"] == 0.5
    assert "mine.yaml comes after cpu, and undoes its model.head_lr" in caplog.text


def test_backbones_are_chosen_alone_or_in_a_list():
    alone = parse("fit", ["-c", "demo", "--model.backbone.hidden_size=7", "--model.backbone=GRU"])
    assert alone.parts["backbone"].hidden_size == 7
    flags = ["--model.backbone", "[GRU, Transformer]", "--model.backbone.GRU.hidden_size", "7"]
    gru, transformer = parse("fit", ["-c", "demo", *flags]).parts["backbone"]
    assert (gru.hidden_size, type(transformer)) == (7, lr.Transformer)


def test_a_part_that_stands_alone_is_addressed_as_a_list_of_one():
    flags = ["--model.backbone", "NGrams", "--model.backbone.0", "GRU", "--model.backbone.0.hidden_size", "7"]
    alone = parse("fit", ["-c", "demo", *flags]).parts["backbone"]
    assert (type(alone), alone.hidden_size) == (lr.GRU, 7)
    with pytest.raises(lr.InputError, match="exactly one part called 0"):
        resolved("-c", "demo", "--model.backbone.0", "GRU")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("--model.budget 3 --model.sparsity 0.3", (0.3, None)), ("--model.sparsity 0.3 --model.budget 3", (0.3, 3))],
)
def test_the_last_amount_given_wins(flags, expected):
    model = resolved("-c", "demo", *flags.split())["model"]
    assert (model["sparsity"], model["budget"]) == expected


def test_a_length_gives_way_to_a_later_amount():
    length = ["-c", "demo", "--model.length", "Threshold", "--model.length.share", "0.15"]
    assert parse("fit", ["--model.sparsity", "0.3", *length]).parts["length"].share == 0.15
    for amount in (["--model.sparsity", "0.3"], ["--model.budget", "2"]):
        assert parse("fit", [*length, *amount]).parts["length"] is None


def test_keys_are_read_as_they_are_written():
    assert files.parse_yaml("{on: 1, yes: yes, 1: 5e-5}", "text") == {"on": 1, "yes": True, "1": 5e-5}


def test_none_is_null_but_in_a_columns_name():
    Path("budget.yaml").write_text("model: {budget: 3}")
    config = resolved("-c", "table", "-c", "budget.yaml", "--model.budget=None", "--data.id_column", "None")
    assert (config["model"]["budget"], config["data"]["init_args"]["id_column"]) == (None, "None")


@pytest.mark.parametrize("name", COMPARISONS)
def test_every_shipped_comparison_plans_its_runs(name, encoder, reviews, tmp_path):
    comparison = read_comparison(SHIPPED[name])
    comparison.grid = {key: values[-1:] for key, values in comparison.grid.items()}
    comparison.settings["model.encoder"] = encoder
    for variant in comparison.variants.values():
        variant.settings.setdefault("model.encoder", encoder)
        variant.grid, variant.tune = ({k: v[-1:] for k, v in grid.items()} for grid in (variant.grid, variant.tune))
    task, flags = comparison.base[0].partition("_")[0], ["--data.source", str(reviews)]
    if task == "beer":
        flags = ["--data.source", str(write_beer(tmp_path)), "--data.aspect", "aroma", "--data.tuning_reviews", "2"]
    elif task == "table":
        flags = ["--data.source", str(write_csv(tmp_path / "rows.csv", table_rows()))]
    elif task not in ("movies", "hatexplain"):
        labels = getattr(lr, files.read(SHIPPED[comparison.base[0]])["data"]["class_path"]).labels
        flags = ["--data.source", str(write_reviews(tmp_path, (6, 3, 3), dict.fromkeys(labels, "superb")))]
    rows = plan(comparison, SHIPPED[name], [], flags, tmp_path / "out")
    rules = [] if comparison.rules == "none" else ["random", "first", "last"]
    if rules and rows[0].jobs[0].setup.data().unit == "sentence":
        rules.append("longest")
    assert {row.variant for row in rows} == {*comparison.variants, *rules}


def test_data_with_queries_is_also_compared_with_the_overlap_rule(encoder, tmp_path):
    source = write_csv(tmp_path / "rows.csv", [row | {"query": f"Why {n}?"} for n, row in enumerate(table_rows())])
    path, flags = Path("mine.yaml"), ["--data.source", str(source), "--model.encoder", encoder]
    path.write_text("{base: [table_quick], variants: {Quick: null}}")
    rule = plan(read_comparison(path), path, [], flags, tmp_path / "out")[-1]
    assert (rule.variant, type(rule.jobs[0].setup.parts["sampler"])) == ("overlap", lr.OverlapUnits)


@pytest.mark.parametrize(("rules", "runs_of_first"), [("trained", 3), ("untrained", 1)])
def test_a_rule_is_repeated_only_where_the_seed_matters(rules, runs_of_first, encoder, reviews, tmp_path):
    path, flags = Path("mine.yaml"), ["--data.source", str(reviews), "--model.encoder", encoder]
    path.write_text(f"{{base: [movies_sib], rules: {rules}, variants: {{IB: null}}}}")
    runs = {row.variant: len(row.jobs) for row in plan(read_comparison(path), path, [], flags, tmp_path / "out")}
    assert (runs["IB"], runs["random"], runs["first"]) == (3, 3, runs_of_first)


def test_a_flag_that_changes_a_class_starts_it_afresh_wherever_it_stands():
    sampler = resolved("--model.sampler.sigma", 2, "--model.sampler=GaussianSparseMAP", "-c", "movies_sib")
    assert sampler["model"]["sampler"]["init_args"] == defaults_of(lr.GaussianSparseMAP) | {"sigma": 2}


def test_terms_add_up_and_can_be_addressed():
    overlays = ["-c", "continuity", "-c", "agreement"]
    terms = resolved("-c", "movies_sib", *overlays, "--model.terms.Continuity.weight", 3)["model"]["terms"]
    assert [term["init_args"]["weight"] for term in terms] == [3, 1]


def test_the_cpu_overlay_changes_no_method_setting():
    plain, small = resolved("-c", "movies_sib"), resolved("-c", "movies_sib", "-c", "cpu")
    changed = {name for name in plain["model"] if plain["model"][name] != small["model"][name]}
    assert {name for name in changed if "lr" not in name.split("_")} == {"encoder", "attention_dropout"}
    assert plain["data"] == small["data"]


def test_a_config_that_names_only_its_data_is_sparse_ib():
    Path("mine.yaml").write_text("data: MoviesDataModule")
    arguments = parse("fit", ["-c", "mine.yaml"]).parts
    assert (type(arguments["sampler"]), type(arguments["objective"])) == (lr.GumbelBernoulli, lr.KLPrior)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(encoding):
    Path("win.yaml").write_bytes("# Café\r\nmodel:\r\n  head_lr: 3e-4\r\n".encode(encoding))
    assert resolved("-c", "movies_sib", "-c", "win.yaml")["model"]["head_lr"] == 3e-4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model:\n  sparsity: [", "bad.yaml, line 2: not valid YAML"),
        ("model:\n  budget: 1\n  budget: 2", "bad.yaml, line 3: not valid YAML (the key budget is on line 2"),
        ("model: {sparsty: 0.1}", "sparsty"),
        ("model: {sampler: Reinforse}", "Did you mean Reinforce?"),
        ("model: {sampler: {temperature: -1}}", "temperature must be above 0"),
        ("format_version: 9", "format version 9"),
    ],
)
def test_a_bad_config_is_refused(text, cause, tiny, refusal):
    Path("bad.yaml").write_text(text)
    assert cause in refusal("fit", *tiny, "-c", "bad.yaml")


def test_configs_are_listed_and_printed(cli):
    assert [line.split()[0] for line in cli("configs").out.splitlines()] == list(files.shipped())
    assert cli("configs", "reinforce").out == SHIPPED["methods/reinforce"].read_text(encoding="utf-8")


def test_a_limit_of_one_batch_is_not_a_share_whatever_was_imported_first():
    program = "import typing as t; t.Optional[t.Union[float, int]]; import lightning_rationales.cli.main as m; m.main()"
    flags = ["--trainer.limit_val_batches", "1", "--trainer.limit_test_batches", "1.0", "--print_config"]
    printed = subprocess.check_output([sys.executable, "-c", program, "fit", "--config", "demo", *flags], text=True)
    assert {"  limit_val_batches: 1", "  limit_test_batches: 1.0"} <= set(printed.splitlines())
