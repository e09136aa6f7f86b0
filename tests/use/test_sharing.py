import json
import pickle
import threading
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants

import lightning_rationales as lr
from tests.corpora import table_rows
from tests.support import ROOT
from tests.use.hub import StandInHub

TEXT = "We went by train. The film was superb. We sat in town."


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with StandInHub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_TOKEN", server.TOKEN)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def model(table_run):
    return lr.load(table_run)


def test_a_pushed_model_loads_by_name(hub, model, cli):
    assert model.push_to_hub("ada/films") == f"{hub.url}/ada/films"
    assert set(hub.files["ada/films"]) == {"README.md", "model.safetensors", "rationalizer.json", "tokenizer.json"}
    assert hub.visibility["ada/films"] == "private"
    hub.files["ada/films"]["extra.py"] = b"raise SystemExit"
    fetched = lr.load("ada/films")
    assert (fetched.explain(TEXT), fetched.scores) == (model.explain(TEXT), model.scores)
    assert not any(path.endswith("extra.py") for path in hub.requests)
    line = json.loads(cli("explain", "ada/films", "--text", TEXT, "--format", "jsonl").out)
    assert line["scores"] == model.explain(TEXT)[0].scores
    model.push_to_hub("ada/films", examples=[TEXT])
    assert b"<mark>" in hub.files["ada/films"]["README.md"]


def test_a_model_from_the_hub_runs_no_code(hub, model):
    model.push_to_hub("ada/films")
    described = json.loads(hub.files["ada/films"]["rationalizer.json"])
    described["sampler"] = {"class_path": "theirs.Sampler", "init_args": {}}
    hub.files["ada/films"]["rationalizer.json"] = json.dumps(described).encode()
    with pytest.raises(lr.InputError, match="trust_code"):
        lr.load("ada/films")


def test_a_mistyped_path_is_not_taken_for_a_name(hub, model):
    Path("runs").mkdir()
    for path in ("runs/reveiws", Path("rnus/reviews"), "./rnus/reviews", "reviews", "a/b/c"):
        with pytest.raises(lr.InputError, match=r"no such folder\. Give a run's"):
            lr.load(path)
    assert not hub.requests
    with pytest.raises(lr.InputError, match="rnus/reviews: no such folder here, and no model of that name"):
        lr.load("rnus/reviews")
    model.push_to_hub("runs/films")
    assert lr.load("hf://runs/films").labels == model.labels


def test_the_hubs_refusals_are_short(hub, model):
    with pytest.raises(lr.InputError, match=r"Cannot push .*hf auth login"):
        model.push_to_hub("ada/films", token="hf_wrong")
    hub.files["ada/bert"] = {"tokenizer.json": b"{}"}
    with pytest.raises(lr.InputError, match="not a lightning-rationales model"):
        lr.load("ada/bert")


def test_the_card_holds_the_scores_and_findings_and_no_text(model, encoder):
    model.explain([row["text"] for row in table_rows(80)])
    model.save("saved")
    card = ModelCard.load("saved/README.md")
    assert card.data.library_name == "lightning-rationales"
    assert (
        f"| Accuracy | accuracy | {model.scores['val/accuracy']:.4f} | {model.scores['test/accuracy']:.4f} |"
        in card.text
    )
    assert "Too little was tested" in card.text
    assert str(encoder) not in card.content
    assert "n-gram" not in card.text
    for content in [pickle.dumps(model), *(path.read_bytes() for path in Path("saved").iterdir())]:
        assert b"was ours" not in content
        assert b" ours" not in content


def test_examples_on_the_card_stay_text(model):
    model.save("saved", examples="<script> [a](b) was superb.\n\n# Title")
    (line,) = [line for line in Path("saved/README.md").read_text().splitlines() if line.startswith(">")]
    assert all(part in line for part in (r"\<script\>", r"[a\](b)", "# Title", "<mark>"))


def test_a_card_is_replaced_unless_it_was_edited(model):
    model.save("saved")
    model.save("saved")
    card = Path("saved/README.md")
    card.write_text(card.read_text().replace("## Use", "## My notes"))
    with pytest.raises(lr.InputError, match=r"README\.md"):
        model.save("saved")
    assert "My notes" in card.read_text()


def test_a_card_that_was_edited_on_the_hub_is_kept(hub, model, caplog):
    model.push_to_hub("ada/films")
    hub.files["ada/films"] |= {"README.md": b"My notes", "model.safetensors": b"older"}
    model.push_to_hub("ada/films")
    assert hub.files["ada/films"]["README.md"] == b"My notes"
    assert "is kept" in caplog.text
    assert lr.load("ada/films").labels == model.labels


def test_another_kind_of_model_is_never_replaced(hub, model):
    hub.files["ada/bert"] = {"model.safetensors": b"theirs"}
    with pytest.raises(lr.InputError, match="another kind of model"):
        model.push_to_hub("ada/bert")
    Path("model.safetensors").write_bytes(b"theirs")
    with pytest.raises(lr.InputError, match="holds other files"):
        model.save(".")
    assert hub.files["ada/bert"]["model.safetensors"] == Path("model.safetensors").read_bytes() == b"theirs"


def test_a_vocabulary_is_pushed_only_when_that_is_allowed(hub):
    model = pickle.loads((ROOT / "tests/released/format_2/estimator.pickle").read_bytes()).model_
    with pytest.raises(lr.InputError, match=r"allow_vocabulary=True.*Unitwise"):
        model.push_to_hub("ada/films")
    assert not hub.requests
    model.push_to_hub("ada/films", allow_vocabulary=True)
    assert b"n-gram vocabulary" in hub.files["ada/films"]["README.md"]


def test_a_runs_model_is_not_saved_over(model, table_run):
    with pytest.raises(lr.InputError, match="a run's own model"):
        model.save(table_run / "model")


def test_what_a_file_browser_leaves_is_no_obstacle(model):
    model.save("saved")
    for name in (".DS_Store", "._model.safetensors", "Thumbs.db"):
        Path("saved", name).touch()
    model.save("saved")
    assert lr.load("saved").labels == model.labels
