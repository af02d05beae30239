import functools
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from robot import RobotError
from robot.data import named
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from tests.data.test_formats import X, Y, both, same, write_idx


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Point a named data set at files of this folder, served on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(name, files, algorithm="sha256"):
        digests = {one: hashlib.new(algorithm, Path(one).read_bytes()).hexdigest() for one in files}
        monkeypatch.setitem(named.DOWNLOADS, name, digests)
        monkeypatch.setitem(named._SERVERS, name, f"http://127.0.0.1:{server.server_port}/")

    yield publish
    server.shutdown()
    server.server_close()


def test_downloads_once_into_the_cache_of_keras(serve):
    np.savez("served.npz", **both())
    serve("mnist", ["served.npz"])
    progress = []
    load_dataset("mnist", Request(on_progress=lambda *news: progress.append(news)))
    size = Path("served.npz").stat().st_size
    assert progress[-1] == ("downloading served.npz", size, size)
    assert Path("keras-home/datasets/mnist.npz").read_bytes() == Path("served.npz").read_bytes()
    Path("served.npz").unlink()
    same("mnist")


def test_fashion_mnist_has_names_for_its_classes(serve):
    files = list(named.DOWNLOADS["fashion-mnist"])
    for file, array in zip(files, both(X[..., 0], Y.astype(np.uint8)).values(), strict=True):
        write_idx(file, array)
    serve("fashion-mnist", files)
    assert same("fashion-mnist", both(X[..., 0])).class_names[1] == "trouser"


def test_svhn_by_md5(serve):
    for name, rows in (("a.mat", slice(12)), ("b.mat", slice(12, 24))):
        savemat(name, {"X": np.moveaxis(X[rows], 0, 3), "y": np.where(Y, Y, 10)[rows, None]})
    serve("svhn", ["a.mat", "b.mat"], "md5")
    same("svhn")


@pytest.mark.parametrize("fault", ["checksum", "404"])
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(serve, fault):
    np.savez("served.npz", **both())
    serve("mnist", ["served.npz"])
    Path("served.npz").unlink() if fault == "404" else Path("served.npz").write_text("login page")
    with pytest.raises(RobotError, match=rf"{fault}.*served.npz as .*datasets/mnist.npz"):
        load_dataset("mnist", Request())
    assert not list(Path("keras-home/datasets").iterdir())


def test_hashes_and_file_names_are_those_of_keras():
    import keras
    from keras.src import datasets

    has_all = not keras.__version__.startswith("3.15.")  # That one has none for Fashion-MNIST.
    for name in ("mnist", "cifar10", *["fashion-mnist"] * has_all):
        source = Path(datasets.__file__).with_name(f"{name.replace('-', '_')}.py").read_text()
        for file, digest in named.DOWNLOADS[name].items():
            assert digest in source.rpartition(file + '"')[2][:250]
