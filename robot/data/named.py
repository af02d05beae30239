"""Data sets by name: the bundled sample, and four that are downloaded once."""

import hashlib
import tarfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from robot.base.errors import RobotError, blame, brief
from robot.base.files import keras_home, replacing
from robot.data.dataset import RawSplits, Request
from robot.data.readers import arrays, cifar

OnDownload: TypeAlias = Callable[[str, int, int], None]
"""Called with a file's name, the bytes received so far, and its size (0 if unknown)."""

SAMPLE = "mnist-sample"
_SAMPLE_FILE = Path(__file__).parent / "sample" / "mnist.npz"
_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_STANFORD = "http://ufldl.stanford.edu/housenumbers/"
_CLOTHES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


class Download(NamedTuple):
    url: str
    cached_as: str
    """Under Keras' `datasets` folder, by the name that `keras.datasets` uses."""
    digest: str
    """SHA-256, or MD5 where the publisher gives nothing else."""


def _fashion(name: str, digest: str) -> Download:
    return Download(f"{_KERAS}{name}-ubyte.gz", f"fashion-mnist/{name}-ubyte.gz", digest)


def _svhn(name: str, digest: str) -> Download:
    return Download(f"{_STANFORD}{name}_32x32.mat", f"svhn/{name}_32x32.mat", digest)


DOWNLOADS = {
    "mnist": [
        Download(
            _KERAS + "mnist.npz",
            "mnist.npz",
            "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
        )
    ],
    "fashion-mnist": [
        _fashion(
            "train-images-idx3", "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        _fashion(
            "train-labels-idx1", "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
        _fashion(
            "t10k-images-idx3", "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        _fashion(
            "t10k-labels-idx1", "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
        ),
    ],
    "cifar10": [
        Download(
            _KERAS + "cifar-10-python.tar.gz",
            "cifar-10-batches-py-target_archive",
            "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
        )
    ],
    "svhn": [
        _svhn("train", "e26dedcc434d2e4c54c9b2d4a06d8373"),
        _svhn("test", "eb5a983be6a315427106f1b164d9cef3"),
    ],
}
NAMES = (SAMPLE, *DOWNLOADS)


def read_named(name: str, request: Request, on_download: OnDownload | None = None) -> RawSplits:
    ledger = request.ledger
    if name == SAMPLE:
        raws = arrays.read_container(_SAMPLE_FILE, ledger)
        return {split: replace(raw, source=f"{SAMPLE} ({split})") for split, raw in raws.items()}
    paths = fetch(DOWNLOADS[name], on_download)
    if name == "mnist":
        return arrays.read_container(paths[0], ledger)
    if name == "svhn":
        return {
            "train": arrays.read_container(paths[0], ledger)[None],
            "test": arrays.read_container(paths[1], ledger)[None],
        }
    if name == "cifar10":
        with blame(f"{paths[0]} cannot be read"), tarfile.open(paths[0]) as archive:
            return cifar.read_archive(archive, str(paths[0]), request)
    raws = arrays.read_loose(paths, str(paths[0].parent), ledger)
    return {key: replace(raw, class_names=tuple(_CLOTHES.split())) for key, raw in raws.items()}


def cache_folder() -> Path:
    return keras_home() / "datasets"


def fetch(downloads: list[Download], on_download: OnDownload | None = None) -> list[Path]:
    """The cached files, after downloading any that is missing or fails its checksum."""
    paths = [cache_folder() / download.cached_as for download in downloads]
    wanted = [pair for pair in zip(downloads, paths, strict=True) if not _intact(*pair)]
    for done, (download, path) in enumerate(wanted):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                _receive(download, partial, on_download)
        except (OSError, RobotError) as error:
            steps = "; ".join(f"{missing.url} as {place}" for missing, place in wanted[done:])
            damaged = f" The copy at {path} fails its checksum." if path.exists() else ""
            raise RobotError(
                f"The download failed: {brief(error).rstrip('.')}.{damaged} "
                f"To work offline, save {steps}"
            ) from None
    return paths


def _receive(download: Download, path: Path, on_download: OnDownload | None) -> None:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(download.url, timeout=30) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length") or 0)
            while chunk := response.read(1 << 18):
                file.write(chunk)
                if on_download:
                    on_download(download.url.rpartition("/")[2], file.tell(), size)
    except (OSError, http.client.HTTPException) as error:
        raise RobotError(brief(error)) from None
    if not _intact(download, path):
        raise RobotError(f"{download.url} arrived with the wrong checksum")


def _intact(download: Download, path: Path) -> bool:
    if not path.is_file():
        return False
    algorithm = "md5" if len(download.digest) == 32 else "sha256"
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == download.digest
