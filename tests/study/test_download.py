import hashlib
import io
import pickle
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import requests

import latentbn as lb
from latentbn.study import datasets
from latentbn.study.paths import Source, fetch


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Offer bytes on a loopback server, with an empty data folder."""
    monkeypatch.setenv("LATENTBN_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)  # between pooch's attempts
    offer = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(offer["status"])
            self.send_header("Content-Length", str(len(offer["content"])))
            self.end_headers()
            self.wfile.write(offer["sent"])

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def source(content, sent=None, status=200):
        offer.update(content=content, sent=sent or content, status=status)
        url = f"http://127.0.0.1:{server.server_port}/file.bin"
        return Source("file.bin", url, hashlib.sha256(content).hexdigest())

    source.stop = lambda: (server.shutdown(), server.server_close())
    yield source
    source.stop()


def test_download_happens_once(serve):
    source = serve(b"data" * 500_000)
    assert fetch(source).read_bytes() == b"data" * 500_000
    serve.stop()
    assert fetch(source, recheck=True).exists()


@pytest.mark.parametrize("fault", [{"sent": b"da"}, {"sent": b"DATA"}, {"status": 404}, None])
def test_failure_says_what_to_put_where_and_keeps_nothing(serve, tmp_path, fault):
    source = serve(b"data", **(fault or {}))
    if fault is None:
        serve.stop()
    with pytest.raises(lb.InputError) as refusal:
        fetch(source)
    assert f"{source.url} yourself and save it as {tmp_path / 'file.bin'}" in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_cifar_archive_is_unpacked_in_order_and_only_with_its_checksum(
    serve, monkeypatch, tmp_path
):
    images = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype="uint8")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", encoding="utf-8") as archive:
        for name, i in (("data_batch_2", 1), ("test_batch", 2), ("data_batch_1", 0)):
            content = pickle.dumps(
                {b"data": images[i].transpose(2, 0, 1).reshape(1, -1), b"labels": [i]}
            )
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(datasets, "CIFAR10", serve(packed.getvalue()))
    load = datasets.load_images.__wrapped__
    (tmp_path / "file.bin").write_bytes(b"something else")
    with pytest.raises(lb.InputError, match="wrong checksum"):
        load("cifar10", "paper")
    (tmp_path / "file.bin").unlink()
    data = load("cifar10", "paper")
    np.testing.assert_allclose(np.vstack([data.x_train, data.x_test]) * 255, images, atol=1e-3)
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([0, 1], [2])


def test_a_download_is_tried_again_and_gets_the_usual_mode(serve, tmp_path, monkeypatch):
    source = serve(b"data", status=503)
    monkeypatch.setattr("time.sleep", lambda _: serve(b"data"))
    (tmp_path / "usual").touch()
    assert fetch(source).stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_proxys_error_is_not_called_a_wrong_checksum(serve, monkeypatch):
    def refusing(*_, **__):
        raise requests.exceptions.InvalidSchema("Missing dependencies for SOCKS support.")

    monkeypatch.setattr(requests, "get", refusing)
    with pytest.raises(lb.InputError, match=r"Could not download .*SOCKS"):
        fetch(serve(b"data"))
