import pytest

from lightning_rationales.cli.main import main
from tests.corpora import table_rows, write_csv
from tests.support import fit_arguments


@pytest.fixture(scope="session")
def table_run(encoder, tmp_path_factory):
    """A run on `reviews.csv`, which lies beside it, and whose columns have names of their own."""
    folder = tmp_path_factory.mktemp("table")
    rows = [{"review": row["text"], "verdict": row["label"]} for row in table_rows(80)]
    _, _, *arguments = fit_arguments(encoder, write_csv(folder / "reviews.csv", rows))
    arguments += ["--data.text_column", "review", "--data.label_column", "verdict", "--trainer.max_epochs", "4"]
    assert main(["fit", "--config", "table", *arguments, "--run_dir", str(folder / "run")]) == 0
    return folder / "run"
