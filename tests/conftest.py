import os
from functools import cache

import pytest
import torch
from hypothesis import settings

from lightning_rationales.cli.main import main
from tests import corpora, encoders
from tests.support import Call, fit_arguments

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["LIGHTNING_RATIONALES_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _without_curves(request, monkeypatch):
    """Drawing them is a third of a tiny run, so only the tests that open a page do."""
    if "open_page" not in request.fixturenames:
        monkeypatch.setattr("lightning_rationales.reports.pages.curves_figure", lambda *_: None)


@pytest.fixture(scope="session")
def encoder_of(tmp_path_factory):
    return cache(lambda family: encoders.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def encoder(encoder_of):
    return encoder_of("bert")


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    return corpora.write_reviews(tmp_path_factory.mktemp("reviews"))


@pytest.fixture(scope="session")
def tiny(encoder, reviews):
    """The arguments of a run that takes a second."""
    return fit_arguments(encoder, reviews)


@pytest.fixture(scope="session")
def finished_run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "finished"
    assert main(["fit", *tiny, "--run_dir", str(folder)]) == 0
    return folder


@pytest.fixture
def cli(capsys):
    """Call `lr-cli` in this process, and expect an exit status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        returned = main(list(map(str, arguments)))
        result = Call(*capsys.readouterr())
        assert returned == status, result.err
        return result

    return call


@pytest.fixture
def refusal(cli):
    """The message with which `lr-cli` refuses these arguments."""

    def call(*arguments):
        message = cli(*arguments, status=2).err.partition("lr-cli: error: ")[2]
        assert 0 < len(message.splitlines()) <= 4
        return message

    return call
