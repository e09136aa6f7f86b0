import errno
import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import lightning_rationales as lr
from lightning_rationales import files
from lightning_rationales.backbones.memory import write_vectors
from lightning_rationales.data import sources, text
from lightning_rationales.data.modules import built_in


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(reviews, monkeypatch):
    """Serves the reviews as movies.tar.gz on loopback. Set `fault` to spoil the answer."""
    archive = Path(shutil.make_archive("served", "gztar", reviews.parent, reviews.name)).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            body = archive[:-1] + b"x" if self.server.fault == "changed" else archive
            self.send_response(404 if self.server.fault == "missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if self.server.fault == "cut short" else body)

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.fault, running.requests = None, 0
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(built_in, "ERASER_URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setattr(lr.MoviesDataModule, "sha256", hashlib.sha256(archive).hexdigest())
        yield running
        running.shutdown()


def test_a_task_downloads_itself_once(server, encoder, capsys):
    assert [len(lr.MoviesDataModule(encoder=encoder).split("test")) for _ in range(2)] == [11, 11]
    assert server.requests == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "cause"), [("changed", "checksum"), ("missing", "404"), ("cut short", "Cannot download")]
)
def test_a_bad_download_leaves_nothing_behind(fault, cause, server, encoder, cache, refusal):
    server.fault = fault
    assert cause in refusal("fit", "--config", "movies_sib", "--model.encoder", encoder)
    assert [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []
    server.fault = None
    assert len(lr.MoviesDataModule(encoder=encoder).split("test")) == 11


def test_an_unreachable_download_says_what_to_do(server, encoder, refusal):
    server.shutdown()
    server.server_close()
    assert "--data.source" in refusal("fit", "--config", "movies_sib", "--model.encoder", encoder)


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_reads_as_its_folder(kind, reviews, encoder):
    archive = shutil.make_archive("packed", kind, reviews)
    packed, plain = (
        [e.text for e in lr.MoviesDataModule(s, encoder=encoder).examples("val")] for s in (archive, reviews)
    )
    assert packed == plain


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("../up", tarfile.REGTYPE, "outside"), ("/up", tarfile.REGTYPE, "outside"), ("up", tarfile.SYMTYPE, "a link")],
)
def test_an_archive_cannot_reach_outside_its_folder(name, kind, cause, tmp_path):
    member = tarfile.TarInfo(str(tmp_path) + name if name.startswith("/") else name)
    member.type, member.linkname = kind, ".."
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(lr.InputError, match=cause):
        lr.MoviesDataModule("bad.tar").prepare_data()
    assert not list(tmp_path.rglob("up"))


def test_an_archive_over_20_gb_is_refused_before_it_is_unpacked():
    with zipfile.ZipFile("big.zip", "w") as archive:
        archive.writestr("train.jsonl", "")
        archive.infolist()[0].file_size = sources.MAX_UNPACKED_BYTES + 1
    with pytest.raises(lr.InputError, match="limit of 20 GB"):
        lr.MoviesDataModule("big.zip").prepare_data()


def test_a_line_over_64_mb_is_refused(tmp_path):
    (tmp_path / "long.jsonl").write_bytes(b"{}\n" + b"a" * (64 * 2**20 + 1))
    with pytest.raises(lr.InputError, match="line 2: longer than the limit of 64 MB"):
        list(files.read_json_lines(tmp_path / "long.jsonl"))


def test_a_document_over_a_million_words_is_refused():
    assert len(text.join_words([["a"] * 1_000_000], "row 3")[1]) == 1_000_000
    for read in (
        lambda: text.segment("a " * 1_000_001, "en", "row 3"),
        lambda: text.join_words([["a"] * 1_000_001], "row 3"),
    ):
        with pytest.raises(lr.InputError, match=r"row 3.*1,000,000 words"):
            read()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def lines():
        yield "half"
        raise KeyboardInterrupt

    files.write_text(tmp_path / "out" / "file", "old")
    with pytest.raises(KeyboardInterrupt):
        files.write_text(tmp_path / "out" / "file", lines())
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"]


@pytest.mark.parametrize("damage", ["changed", "deleted"])
@pytest.mark.parametrize(
    "pattern", ["encoded/*/val.arrow", "encoded/*/summary.json", "unpacked/**/val_0", "downloads/*/*.gz"]
)
def test_a_damaged_cache_entry_is_made_again(pattern, damage, server, encoder, cache, monkeypatch):
    def texts():
        return [example.text for example in lr.MoviesDataModule(encoder=encoder).examples("val")]

    monkeypatch.setattr(lr.MoviesDataModule, "sha256", None)
    expected = texts()
    (path,) = cache.glob(pattern)
    whole = path.read_bytes()
    path.unlink()
    if damage != "deleted":
        half = len(whole) // 2
        path.write_bytes(whole[:half] + b"####" + whole[half + 4 :])
    assert texts() == expected
    assert path.read_bytes() == whole


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [2**20 - 1, 3 * 2**20])
def test_one_accent_late_in_a_large_file(before, encoding, tmp_path):
    written = ("the film was long\n" * 200_000)[:before] + "é\n"
    (tmp_path / "late.txt").write_text(written, encoding)
    assert files.read_text(tmp_path / "late.txt")[-3:] == written[-3:]


def test_a_stray_byte_late_in_a_file_is_refused_with_its_line(tmp_path):
    (tmp_path / "mixed.txt").write_bytes("naïve café, déjà vu\n".encode() * 20_000 + "café\n".encode("cp1252"))
    with pytest.raises(lr.InputError, match="line 20001: not readable as utf-8"):
        files.read_text(tmp_path / "mixed.txt")


def test_only_its_owner_can_read_the_cache(server, encoder, cache):
    (cache / "encoded").mkdir(0o755, parents=True)
    lr.MoviesDataModule(encoder=encoder).prepare_data()
    write_vectors(cache / "vectors" / "some.sqlite", {b"key": np.ones(2, np.float32)})
    stored = [path for path in cache.rglob("*") if path.is_file()]
    assert {path.relative_to(cache).parts[0] for path in stored} == {"downloads", "unpacked", "encoded", "vectors"}
    for path in stored:
        assert any(not folder.stat().st_mode & 0o077 for folder in path.parents if cache in folder.parents)


@pytest.mark.parametrize("refused", ["os.mkdir", "os.open"])
def test_a_read_only_cache_names_the_setting(refused, reviews, encoder, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    data = lr.MoviesDataModule(reviews, encoder=encoder)
    with monkeypatch.context() as patch:
        patch.setattr(refused, read_only)
        with pytest.raises(lr.InputError, match=r"Read-only file system.*LIGHTNING_RATIONALES_CACHE"):
            data.prepare_data()
