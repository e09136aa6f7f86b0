import logging
import runpy
import subprocess
import sys

import pytest
import torch

from lightning_rationales import budget_map, sparsemap
from lightning_rationales.solvers import active_set, compiler, decoding

KERNEL = """
from lightning_rationales.solvers.compiler import kernel

@kernel
def twice(number):
    return 2 * number
"""
WITHOUT_NUMBA = """
import sys, torch
import lightning_rationales.samplers
mask = lightning_rationales.budget_map(torch.tensor([[1.0, 0.0, 3.0, 2.0]]), 2, 0.5)
print(mask.tolist(), "numba" in sys.modules)
"""


def test_compiling_is_announced_and_loading_is_not(tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "lightning_rationales")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    source = tmp_path / "doubling.py"
    source.write_text(KERNEL)
    for announcements in (1, 0):
        compiler._announce.cache_clear()
        caplog.clear()
        assert runpy.run_path(str(source), run_name="__main__")["twice"](4) == 8
        assert caplog.text.count("Compiling the solver") == announcements


def test_every_type_and_layout_shares_one_compiled_version():
    for dtype, batch in [(torch.float16, 1), (torch.float32, 3), (torch.float64, 3)]:
        scores = torch.randn(9, batch, dtype=dtype, requires_grad=True)
        for transition in (1, torch.tensor(0.5, requires_grad=True)):
            sparsemap(scores.T, torch.tensor(3, dtype=torch.int32), transition).sum().backward()
    assert len(active_set.solve_rows.signatures) == len(active_set.backward_rows.signatures) == 1


def test_the_samplers_and_a_short_decoding_need_no_numba(request):
    command = [sys.executable, "-c", WITHOUT_NUMBA]
    printed = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=True).stdout
    assert printed.strip() == "[[0.0, 0.0, 1.0, 1.0]] False"


@pytest.mark.parametrize("exact", [False, True])
def test_the_interpreted_decoder_equals_the_compiled_one(exact, monkeypatch):
    arguments = torch.randint(-3, 3, (4, 100)) / 4, [20, 33, 1, 0], 0.25
    settings = {"lengths": [100, 64, 1, 0], "exact_budget": exact}
    compiled = budget_map(*arguments, **settings)
    monkeypatch.setattr(decoding, "_decoder", lambda _cells: decoding.decode_rows)
    assert budget_map(*arguments, **settings).equal(compiled)
