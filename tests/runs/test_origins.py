import sys
from pathlib import Path
from types import ModuleType

import pytest

from lightning_rationales.runs.environment import origins_of

FILES = {
    "parts_of_mine.py": """
import torch
import lightning_rationales as lr
from tools_of_mine import RATE, noise
SCALE = 1
try:
    from . import nothing
except ImportError:
    pass

class Base(lr.MaskSampler):
    size = 2

class Mine(Base):
    def sample(self, scores):  # a comment
        from tools_of_mine.late import shift
        return SCALE * RATE * noise.draw(scores) + shift()

class Other:
    size = 3
""",
    "tools_of_mine/__init__.py": "from .rates import RATE",
    "tools_of_mine/rates.py": "RATE = 4",
    "tools_of_mine/noise.py": "def draw(scores): return 5",
    "tools_of_mine/late.py": "def shift(): return 6\ndef unused(): return 7",
    "words.txt": "eight",
    "encoder/weights.bin": "nine",
    "encoder/README.md": "ten",
}
SAMPLER = {"class_path": "parts_of_mine.Mine", "init_args": {"lexicon": "words.txt"}}
CONFIG = {"model": {"encoder": "encoder", "sampler": SAMPLER, "terms": [{"class_path": "lightning_rationales.L0"}]}}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        *((digit, "0", ["the code of parts_of_mine.Mine"]) for digit in "12456"),
        ("eight", "0", ["the file words.txt"]),
        ("nine", "0", ["the model encoder"]),
        ("3", "0", []),
        ("7", "0", []),
        ("ten", "0", []),
        ("# a comment", "\n", []),
        ("import torch", "import math, torch", []),
    ],
)
def test_an_edit_counts_only_if_the_run_depends_on_it(old, new, changed, monkeypatch, tmp_path):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    before = origins_of(CONFIG)
    (name,) = (name for name, text in FILES.items() if old in text)
    Path(name).write_text(FILES[name].replace(old, new))
    assert [key for key, value in origins_of(CONFIG).items() if value != before[key]] == changed
    assert len(before) == 3


def test_code_with_no_file_and_text_that_is_no_path_have_no_hash(monkeypatch):
    monkeypatch.setitem(sys.modules, "made_up", ModuleType("made_up"))
    assert origins_of({"model": {"sampler": {"class_path": "made_up.Mine", "init_args": {"prompt": "é" * 200}}}}) == {}
