import pytest

from tests.corpora import table_rows, write_csv


@pytest.mark.parametrize("ending", ["", "这部电影的故事很好看，演员也非常出色。"])
def test_data_that_the_encoder_cannot_read_gets_a_warning(ending, cli, encoder, tmp_path):
    rows = [row | {"text": row["text"].lower().partition("seat")[0] + ending} for row in table_rows()]
    shown = cli(
        "inspect", "-c", "table", "--data.source", write_csv(tmp_path / "t.csv", rows), "--model.encoder", encoder
    )
    assert ("unknown to the encoder" in shown.out) == bool(ending)
