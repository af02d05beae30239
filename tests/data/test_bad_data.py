import gzip
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robot import RobotError
from robot.data import limits
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from tests.data.test_formats import X, Y, both, write_folders, write_idx


def refused(source, *parts, **request):
    with pytest.raises(RobotError) as caught:
        load_dataset(source, Request(**request))
    for part in parts:
        assert part in str(caught.value)


def changed(array, row, value):
    array = array.astype(float)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "parts"),
    [
        (both(changed(X, 15, np.nan)), ["x_test", "row 3", "NaN"]),
        (both(labels=changed(Y, 2, np.nan)), ["y_train", "row 2", "NaN"]),
        (both(labels=changed(Y, 4, -1)), ["row 4", "-1 is out of range"]),
        (both(labels=changed(Y, 4, 77)), ["row 4", "77 is out of range"]),
        (both(labels=changed(Y, 4, 0.5)), ["row 4", "Regression"]),
        (both(labels=changed(np.eye(3)[Y], 1, 1)), ["row 1", "Multi-label"]),
        (both(labels=np.empty((24, 0))), ["not one class per image"]),
        (both(labels=Y[:-1]), ["x_test", "12 images but 11 labels"]),
        (both((X - 120.0) / 60), ["from -2 to 2.25", "--data-range", "--mean"]),
        (both(X / 60), ["from 0 to 4.25", "--data-range"]),
        (both(X.astype(np.uint16) * 16), ["to 4080", "--data-range"]),
        ({**both(), "x_train_2": X}, ["x_train and x_train_2"]),
        (both(X[:12]), ["x_test", "holds no images"]),
        ({"x_train": X}, ["no images with labels", "(x_train)"]),
        ({"a": X, "b": Y, "c": Y}, ["a, b, c", "x_train"]),
    ],
)
def test_faulty_arrays(arrays, parts):
    np.savez("a.npz", **arrays)
    refused("a.npz", "a.npz", *parts)


def test_another_size_needs_the_flag():
    refused(both(), "32x32", "--image-size 16x16", size=(16, 16))
    resized = load_dataset(both(), Request(size=(16, 16), resize_arrays=True))
    assert resized.given["test"].shape == (16, 16, 3)


def test_clipping_is_never_silent():
    refused(both(X / 100), "outside the stated", data_range=(0, 1))
    [note, *_] = load_dataset(both(X / 250), Request(data_range=(0, 1))).notes
    assert "clipped" in note


def test_truncated_files():
    np.savez("a.npz", **both())
    np.save("x.npy", X)
    np.save("y.npy", Y)
    write_idx("train-images-idx3-ubyte", X[..., 0])
    write_idx("train-labels-idx1-ubyte", Y.astype(np.uint8))
    write_folders("photos")
    picture = str(next(Path("photos").rglob("*.PNG")))
    for name in ("a.npz", "x.npy", "train-images-idx3-ubyte", picture):
        os.truncate(name, Path(name).stat().st_size // 2)
    refused("a.npz", "a.npz", "truncated")
    refused("x.npy", "x.npy", "truncated")
    refused("train-images-idx3-ubyte", "ends after 12,280 of 24,576 bytes")
    refused("photos", picture)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,0,x,0,99", "line 4, column 3: 'x' is not a pixel value"),
        ("1,0,,0,99", "line 4, column 3"),
        ("1,0,NaN,0,99", "line 4, column 3: 'NaN'"),
        (",0,0,0,99", "line 4: the label is missing"),
        ("n/a,0,0,0,99", "line 4: the label is missing ('n/a')"),
        ("1,0", "line 4, column 3: '' is not"),
    ],
)
def test_faulty_csv_rows(line, message):
    Path("a.csv").write_text(f"label,a,b,c,d\n0,1,2,3,99\n\n{line}\n1,1,2,3,99\n")
    refused("a.csv", f"a.csv, {message}")


def test_an_unclear_label_column_is_asked_for():
    Path("a.csv").write_text("0,1,0,1,1\n1,0,0,1,0\n")
    refused("a.csv", "--label-column")
    assert load_dataset("a.csv", Request(label_column="5")).given[None].shape == (2, 2, 1)
    with pytest.raises(RobotError, match="Give its number, from 1"):
        load_dataset("a.csv", Request(label_column="0"))


def test_a_listed_image_is_missing():
    Path("a.csv").write_text("file,label\ngone.png,cat\n")
    refused("a.csv", "line 2: the image 'gone.png' does not exist")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_pickle_runs():
    np.savez("a.npz", x=X, y=np.array([Trap()] * 24))
    np.save("images.npy", X)
    np.save("labels.npy", np.array([Trap()] * 24))
    Path("a.pkl").write_bytes(pickle.dumps(Trap()))
    Path("data_batch_1").write_bytes(pickle.dumps({"data": Trap()}))
    Path("test_batch").write_bytes(pickle.dumps({"data": np.array([None])}))
    for name in ("a.npz", "images.npy", "a.pkl", "data_batch_1", "test_batch"):
        refused(name, name if "." not in name else "", "pickle")
    assert not Path("sprung").exists()


def test_huge_data_is_refused_from_its_header(monkeypatch):
    with zipfile.ZipFile("a.npz", "w") as archive:
        for name, shape in (("x.npy", (10**10, 99, 99)), ("y.npy", (10**10,))):
            with archive.open(name, "w") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    refused("a.npz", "more than is free")
    Path("photos/a").mkdir(parents=True)
    Image.new("1", (300, 300)).save("photos/a/big.png")
    monkeypatch.setattr(limits, "MAX_FILE_PIXELS", 50_000)
    refused("photos", "big.png", "300x300 exceeds the limit")


def test_keys_that_name_one_split_twice():
    refused({"val": (X, Y), "dev": (X, Y)}, "'val', 'dev'", "once each")


def test_a_packed_table_that_swells(monkeypatch):
    monkeypatch.setattr(limits, "_LARGE", 1000)
    Path("a.csv.gz").write_bytes(gzip.compress(b"0," * 10**6))
    refused("a.csv.gz", "200 times its size")


def test_an_endless_stream():
    import tensorflow as tf

    refused(tf.data.Dataset.from_tensor_slices((X, Y)).repeat(), "never ends")
