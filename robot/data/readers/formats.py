"""The formats of data files. A new format is a reader and one line in `FORMATS`."""

import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from robot.base.errors import RobotError, blame
from robot.data.dataset import RawSplits, Request
from robot.data.readers import arrays, cifar, tables
from robot.data.readers.columns import read_table


class Format(NamedTuple):
    """A reader, and the files that it takes: those with its suffixes, and those it recognises."""

    name: str
    read: Callable[[Path, Request], RawSplits]
    suffixes: tuple[str, ...] = ()
    """A folder is searched for files with these suffixes."""
    recognises: Callable[[Path], bool] = lambda _: False


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


FORMATS = [
    Format("CIFAR batches", cifar.read_batch, recognises=cifar.is_batch),
    Format(".npz, HDF5, .mat", arrays.read_container, arrays.CONTAINERS, arrays.is_container),
    Format("CSV", partial(read_table, tables.csv), (".csv", ".tsv", ".csv.gz"), _is_text),
    Format("JSON Lines", partial(read_table, tables.json_lines), (".jsonl",)),
    Format("Parquet", partial(read_table, tables.parquet), (".parquet",)),
    Format("pairs of .npy or IDX files", arrays.read_pair, recognises=arrays.is_loose),
    Format("CIFAR archives", cifar.read_archive, recognises=tarfile.is_tarfile),
]


def suffixes() -> tuple[str, ...]:
    return tuple(suffix for format_ in FORMATS for suffix in format_.suffixes)


def known_formats() -> str:
    return f"robot reads {', '.join(one.name for one in FORMATS)}, and class folders of images"


def read_file(path: Path, request: Request) -> RawSplits:
    """Read a file with the first format that recognises it or has its suffix."""
    with blame(f"{path} cannot be read", "The file may be corrupt or truncated."):
        if not path.stat().st_size:
            raise RobotError(f"{path} is empty.")
        for format_ in FORMATS:
            if path.name.lower().endswith(format_.suffixes) or format_.recognises(path):
                raws = format_.read(path, request)
                request.ledger.use([path])
                return raws
    if path.suffix.lower() in (".pkl", ".pickle", ".p", ".pt", ".joblib"):
        raise RobotError(
            f"{path} is a pickle, which could run code and is never loaded. Save the arrays with "
            "numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
        )
    raise RobotError(f"{path} is in no known format: {known_formats()}.")
