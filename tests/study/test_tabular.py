import gzip
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.sparse import csr_array

from latentbn.errors import InputError
from latentbn.study import tables

# Each format's text for one table of two rows and three columns, and the table.
FORMATS = {
    "arcene": ("0 7 0 \n2 0 1 \n", [[0, 7, 0], [2, 0, 1]]),
    "dexter": ("2:7 \n1:2 3:1 \n", [[0, 7, 0], [2, 0, 1]]),
    "dorothea": ("2 \n1 3 \n", [[0, 1, 0], [1, 0, 1]]),
}


def members(name, text):
    return {
        f"{name.upper()}/{name}_train.data": text,
        f"{name.upper()}/{name}_train.labels": "1\n-1\n",
        f"{name.upper()}/{name}_valid.data": text,
        f"{name}_valid.labels": "-1\n1\n",
    }


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Offer an archive on a loopback server. The data folder is empty, and expects tiny tables."""
    (served := tmp_path / "served" / "1").mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory=served.parent)
    server = HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("LATENTBN_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)  # between pooch's attempts
    monkeypatch.setattr(tables, "ARCHIVES", f"http://127.0.0.1:{server.server_port}")
    for name, (_, table) in FORMATS.items():
        facts = tables.ChallengeSet(1, 3, (2, 2), (np.sum(table),) * 2)
        monkeypatch.setitem(tables.CHALLENGE, name, facts)

    def offer(name, text):
        with zipfile.ZipFile(served / f"{name}.zip", "w") as archive:
            for member, content in members(name, text).items():
                archive.writestr(member, content)

    yield offer
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_downloaded_and_read(offer, name):
    text, table = FORMATS[name]
    offer(name, text)
    data = tables.load_challenge(name)
    assert csr_array(data.x_valid).toarray().tolist() == table
    assert (data.y_train.tolist(), data.y_valid.tolist()) == ([1, -1], [-1, 1])


@pytest.mark.parametrize("text", ["2:8 \n1:2 3:1 \n", "2:10 \n", "4:7 \n1:3\n", "<html>", "", None])
def test_a_bad_download_is_named_and_not_kept(offer, tmp_path, text):
    if text is not None:
        offer("dexter", text)
    with pytest.raises(InputError, match=r" as .*dexter\.zip"):
        tables.load_challenge("dexter")
    assert not list(tmp_path.glob("data/*"))


def test_gzipped_files_need_no_download_and_a_damaged_one_is_named(offer, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for member, text in members("arcene", FORMATS["arcene"][0]).items():
        (folder / f"{member.split('/')[-1]}.gz").write_bytes(gzip.compress(text.encode()))
    assert tables.load_challenge("arcene").x_train.tolist() == FORMATS["arcene"][1]
    damaged = folder / "arcene_valid.data.gz"
    damaged.write_bytes(damaged.read_bytes()[:20])
    with pytest.raises(InputError, match=r"arcene_valid\.data\.gz is damaged"):
        tables.load_challenge("arcene")
    assert damaged.exists()
