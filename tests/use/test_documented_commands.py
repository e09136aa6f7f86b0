"""Every `lr-cli` command that the README, the docs and the notebooks show is at least parsed."""

import argparse
import json
import re
import shlex
import shutil
import sys
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
from pytorch_lightning.cli import LightningArgumentParser

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.config.command_line import CommandLine
from lightning_rationales.runs import post_hoc, setup
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]
TAKE_CONFIGS = ("fit", "validate", "test", "predict", "inspect")
COMMAND = re.compile(r"^(?:!|srun |.*\| )?lr-cli (.+)$|`lr-cli (\w+ [^`]*--[^`]+)`", re.M)


def text_of(page):
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        cells = ("".join(cell["source"]) for cell in json.loads(text)["cells"])
        text = "\n".join(re.sub(r"^%%writefile (.*)", r"```file \1\n```", cell, flags=re.S) for cell in cells)
    return text.replace("\\\n", " ")


def commands_in(text):
    for in_a_block, in_a_line in COMMAND.findall(text):
        words = shlex.split((in_a_block or in_a_line).replace("RECIPE", "table"), comments=True)
        words = list(takewhile(lambda word: word not in ("|", ">", "<", "&&"), words))
        if in_a_block or words[0] in TAKE_CONFIGS:  # in a sentence, the other commands' flags are named alone
            yield words


def write_files_shown_in(text):
    for name, content in re.findall(r"^```\w+ (\S+)\n(.*?)^```", text, re.M | re.S):
        Path(name).write_text(content, "utf-8")


@pytest.fixture(scope="module")
def run_parser():
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--seed_everything", type=bool | int, default=1)
    setup.add_run_arguments(parser, lr.Rationalizer)
    return parser


def stopping_after(parse):
    def parse_and_stop(parser, *arguments):
        parsed = parse(parser, *arguments)
        if parser.prog != "lr-cli":
            raise SystemExit(0)
        return parsed

    return parse_and_stop


def parse_only(words, run_parser, monkeypatch):
    if words[0] in TAKE_CONFIGS and not (line := CommandLine.of(words[1:])).requests:
        if "classifier" in line.stacked["model"]:
            post_hoc.parse(line)
        else:
            setup.checked(run_parser, line.stacked)
        return
    with monkeypatch.context() as patch:
        methods = ["parse_known_args"] if words[0] == "compare" else ["parse_args", "parse_intermixed_args"]
        for method in () if words[0] in TAKE_CONFIGS else methods:
            patch.setattr(argparse.ArgumentParser, method, stopping_after(getattr(argparse.ArgumentParser, method)))
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page, run_parser, finished_run, monkeypatch):
    text = text_of(page)
    write_files_shown_in(text)
    for words in commands_in(text):
        runs = [f"{run}/config.yaml" for flag, run in pairwise(words) if flag == "--init_from"]
        for word in [*runs, *(word for word in words if word.endswith("/config.yaml"))]:
            Path(word).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(finished_run / "config.yaml", word)
        print(shlex.join(words))
        parse_only(words, run_parser, monkeypatch)
    sys.modules.pop("my_module", None)  # each page has its own


def test_the_commands_are_found():
    found = [words for page in PAGES for words in commands_in(text_of(page))]
    assert len(found) > 40
    assert any("--model.backbone.help" in words for words in found)
