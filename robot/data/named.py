"""Data sets by name: the bundled sample, and four that are downloaded once."""

import hashlib
from dataclasses import replace
from pathlib import Path

from robot.base.errors import RobotError, brief
from robot.base.files import keras_home, replacing
from robot.data.dataset import RawSplits, Request
from robot.data.readers import arrays
from robot.data.readers.formats import read_file

SAMPLE = "mnist-sample"
DOWNLOADS = {
    "mnist": {"mnist.npz": "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"},
    "fashion-mnist": {
        "train-images-idx3-ubyte.gz": (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        "train-labels-idx1-ubyte.gz": (
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
        ),
    },
    "cifar10": {
        "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"
    },
    "svhn": {
        "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
        "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
    },
}
"""The files of each data set, with their SHA-256, or MD5 where the publisher gives nothing else."""
NAMES = (SAMPLE, *DOWNLOADS)

_SERVERS = dict.fromkeys(DOWNLOADS, "https://storage.googleapis.com/tensorflow/tf-keras-datasets/")
_SERVERS["svhn"] = "http://ufldl.stanford.edu/housenumbers/"
_CACHED_AS = {"mnist": "mnist.npz", "cifar10": "cifar-10-batches-py-target_archive"}
"""These are the names that `keras.datasets` uses. Other data sets get a folder of their name."""
_CLOTHES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


def read_named(name: str, request: Request) -> RawSplits:
    if name == SAMPLE:
        raws = read_file(Path(__file__).parent / "sample" / "mnist.npz", request)
        return {split: replace(raw, source=f"{SAMPLE} ({split})") for split, raw in raws.items()}
    paths = _fetch(name, request)
    if name == "fashion-mnist":
        raws, clothes = arrays.read_loose(paths, request.ledger), tuple(_CLOTHES.split())
        return {split: replace(raw, class_names=clothes) for split, raw in raws.items()}
    if name == "svhn":
        train, test = (read_file(path, replace(request, classes=()))[None] for path in paths)
        return {"train": train, "test": test}
    return read_file(paths[0], request)


def _fetch(name: str, request: Request) -> list[Path]:
    """Return the cached files, after downloading any that is missing or fails its checksum."""
    from http.client import HTTPException

    digests, folder = DOWNLOADS[name], keras_home() / "datasets"
    paths = {file: folder / _CACHED_AS.get(name, f"{name}/{file}") for file in digests}
    wanted = [file for file in digests if not _is_intact(paths[file], digests[file])]
    for done, file in enumerate(wanted):
        with replacing(paths[file]) as partial:
            try:
                _receive(_SERVERS[name] + file, partial, request)
                if not _is_intact(partial, digests[file]):
                    raise OSError(f"{file} arrived with the wrong checksum")
            except (OSError, HTTPException) as error:
                steps = "; ".join(f"{_SERVERS[name]}{one} as {paths[one]}" for one in wanted[done:])
                damaged = f" {paths[file]} fails its checksum." if paths[file].exists() else ""
                raise RobotError(
                    f"The download failed: {brief(error).rstrip('.')}.{damaged} "
                    f"To work offline, save {steps}"
                ) from None
    return list(paths.values())


def _receive(url: str, path: Path, request: Request) -> None:
    from urllib.request import urlopen

    with urlopen(url, timeout=30) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length") or 0)
        while chunk := response.read(1 << 18):
            file.write(chunk)
            request.on_progress(f"downloading {Path(url).name}", file.tell(), size)


def _is_intact(path: Path, digest: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        algorithm = "md5" if len(digest) == 32 else "sha256"
        return hashlib.file_digest(file, algorithm).hexdigest() == digest
