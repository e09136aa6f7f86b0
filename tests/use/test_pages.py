import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console

from lightning_rationales.records import Task
from lightning_rationales.reports import figures, markup, passages, terminal
from lightning_rationales.reports.pages import documents, write_page
from lightning_rationales.reports.passages import Case, Passage, featured
from lightning_rationales.runs.wording import scores_in_words
from tests.corpora import read_lines, write_reviews

SCRIPT = "</script><script>window.broken=1</script>"


@pytest.fixture
def open_page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

        def go(path):
            page.goto(Path(path).resolve().as_uri())
            return page

        yield go
        assert page.evaluate("window.broken") is None
    assert faults == []


def write_comparison(cases):
    content = {"title": SCRIPT, "notes": [SCRIPT], "tables": {"T": ([SCRIPT], [[SCRIPT]])}, "figures": {}}
    write_page(Path("p.html"), "comparison.html", documents=documents(Task(("a", "b")), cases), **content)


def test_a_runs_page_filters_and_keeps_text_as_text(open_page, tiny, cli, tmp_path):
    source = write_reviews(tmp_path / "data", (8, 4, 25), {SCRIPT: SCRIPT, "POS": "superb"}, query=SCRIPT)
    data = ["--data", "EraserDataModule", "--data.source", source, "--data.max_sentences", 3]
    cli("fit", *tiny, *data, "--trainer.max_epochs", 2, "--run_dir", "run")
    pairs = zip(read_lines(source / "test.jsonl"), read_lines(Path("run/test_results.jsonl")), strict=True)
    wrong = [
        truth["classification"] for truth, predicted in pairs if truth["classification"] != predicted["classification"]
    ]

    page = open_page("run/report.html")
    articles = page.locator("#examples article")
    assert articles.count() == 20
    assert articles.first.inner_text().count(SCRIPT) >= 3  # the label, the query and the document
    assert all(articles.locator(mark).count() for mark in (".selected", ".gold", ".unread"))
    right, mistaken = page.locator("#featured article").all_inner_texts()[:2]
    assert ("✗" in right, "✗" in mistaken) == (False, True)
    text = page.inner_text("body")
    order = ["Reasons for doubt", "A wrong answer", "By class", "Documents (test)", "GumbelBernoulli", "Every score"]
    assert sorted(order, key=text.index) == order
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    assert page.inner_text("h1") == "data"
    assert "25 test rows" in page.inner_text("#findings")
    charts = page.locator("svg.chart")
    assert charts.count() >= 2
    assert all(chart.locator("circle, rect, polyline").count() > 1 for chart in charts.all())
    phrase = page.locator("a[data-rows]").first
    phrase.click()
    assert 0 < articles.count() < 20
    assert all(phrase.inner_text() in "".join(a.locator(".selected").all_inner_texts()) for a in articles.all())
    page.click("#phrase")
    page.click("#next")
    assert articles.count() == 5
    page.select_option("#outcome", "wrong")
    assert 0 < articles.count() == len(wrong)
    page.select_option("#label", wrong[0])
    assert articles.count() == wrong.count(wrong[0])
    page.fill("#search", "no such words")
    assert page.inner_text("#count") == "No document matches"


def test_a_comparisons_page_shows_methods_side_by_side(open_page):
    def case(selected):
        return [Case(SCRIPT, SCRIPT, "a", "a", 0.9, Passage("😀 One. Two.", [selected], [], (0, 11)))]

    methods = {SCRIPT: case((2, 6)), "other": case((7, 11))}
    write_comparison(methods)
    page = open_page("p.html")
    marks = page.locator("article .selected")
    assert marks.all_inner_texts() == ["One.", "Two."]
    assert marks.first.bounding_box()["y"] == marks.last.bounding_box()["y"]
    page.get_by_label("other").uncheck()
    assert marks.all_inner_texts() == ["One."]


def test_a_contested_text_is_marked_shown_first_and_found_by_the_filter(open_page):
    def case(name, answer, contested):
        passage = Passage("Good. Bad.", [(0, 5)], [], (0, 10), [(6, 10)] if contested else [])
        return Case(name, "", "a", answer, 0.9, passage, contested, SCRIPT if contested else "")

    cases = [case("1", "b", True), case("2", "a", True), case("3", "a", False)]
    assert featured(Task(("a", "b")), cases) == {2: "A right answer", 0: "A wrong answer", 1: "A contested answer"}
    write_comparison({"": cases})
    page = open_page("p.html")
    page.select_option("#outcome", "contested")
    assert page.locator("article").count() == 2
    assert page.locator("article .against").all_inner_texts() == ["Bad."] * 2
    assert page.locator(".objection").all_inner_texts() == [SCRIPT] * 2
    assert page.locator(".legend span:visible").all_inner_texts() == ["selected", "left out, and for another answer"]


def test_no_finding_is_said_to_be_no_more_than_that(open_page):
    write_comparison({})
    console = Console(record=True)
    terminal.print_findings(console, [])
    shown = open_page("p.html").inner_text("#findings")
    assert shown.replace("\n\n", ": ").split() == console.export_text().split()
    assert "They cannot tell" in shown
    assert "for doubt" not in shown


def test_the_terminal_sets_the_baselines_beside_the_same_score():
    scores = {"task_f1": 0.9, "task_f1_macro": 0.5, "linear_score": 0.8}
    first, second = scores_in_words(scores, Task(("a", "b"), balance_classes=True))
    assert first == "F1: 0.900. A linear model on the whole text has 0.800."
    assert second.endswith("alike: 0.500.")


def test_a_curve_of_one_dot_is_not_drawn():
    rows = [{"step": 0, "train/kept": 0.5}, {"step": 1, "train/kept": 0.4, "val/task_f1": 0.7}]
    assert len(figures.curves_figure(rows, ["train/kept", "val/task_f1"]).axes) == 1
    assert figures.curves_figure(rows, ["val/task_f1"]) is None


def test_terminal_escapes_are_inert_in_tables_and_fragments():
    text = "a\x1b[2Jb\x9b\u202e\rc"
    fragment = passages.explanation_html(Passage(text, [(0, 3)], [], (0, 9)), text, text, None, text, text)
    table = [text], [[text]]
    for output in (markup.markdown(*table), markup.latex(*table), markup.csv_line([text]).strip(), fragment):
        assert "2Jb" in output
        assert not set(output) & set("\x1b\x9b\u202e\r")


def test_text_stays_text_in_tables():
    assert markup.markdown(["a"], [["x|<b>\n*y*"]]).splitlines()[2] == r"| x\|\<b\> \*y\* |"
    assert r"\textbackslash{}input\{x\} \& 5\%" in markup.latex(["a"], [[r"\input{x} & 5%"]])
    assert markup.csv_line(["=1+1", -1.5, "a,b"]) == '\'=1+1,-1.5,"a,b"\r\n'
