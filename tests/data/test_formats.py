"""The same images, saved in every way, are read as the same data."""

import gzip
import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from robot import RobotError
from robot.data.dataset import Raw, Request
from robot.data.loading import load_dataset
from robot.data.readers import formats
from robot.engine import keras
from tests.helpers import rng

X = rng().integers(0, 256, (24, 32, 32, 3), np.uint8)
Y = np.arange(24) % 3
NAMES = np.array(["ant", "bee fly", "éland"])
PARTS = {"train": slice(12), "test": slice(12, None)}


def both(images=X, labels=Y, keys=("x_train", "y_train", "x_test", "y_test")):
    return dict(zip(keys, (images[:12], labels[:12], images[12:], labels[12:]), strict=True))


def same(source, expected=None, **request):
    found = load_dataset(source, Request(**request))
    wanted = load_dataset(both() if expected is None else expected, Request())
    assert found.fingerprint() == wanted.fingerprint()
    assert {split.stored.dtype for split in found.given.values()} == {np.dtype(np.uint8)}
    return found


@pytest.mark.parametrize(
    "keys",
    [
        ("X_train", "Y_train", "X_test", "Y_test"),
        ("trainX", "trainY", "testX", "testY"),
        ("xtrain", "ytrain", "xtest", "ytest"),
        ("training_images", "training_labels", "TEST_IMAGES", "TEST_LABELS"),
        ("train_data", "train_target", "test_data", "test_target"),
        ("images", "labels", "test_images", "test_labels"),
    ],
)
def test_key_spellings(keys):
    np.savez_compressed("a.npz", **both(keys=keys), train_ids=np.arange(12))
    same("a.npz")


@pytest.mark.parametrize("name", ["val", "Valid", "validation", "dev"])
def test_validation_spellings(name):
    data = both(keys=("x_train", "y_train", f"x_{name}", f"y_{name}"))
    assert set(load_dataset(data, Request()).given) == {"train", "validation"}


@pytest.mark.parametrize(
    ("images", "stated"),
    [
        (X / 255, {}),
        ((X / 255).astype(np.float16), {}),
        (X.astype(np.float32), {}),
        (X.astype(np.int64), {}),
        (X.astype(np.uint16) * 257, {}),
        (X / 127.5 - 1, {}),
        (X / 255 - 0.5, {}),
        (X.transpose(0, 3, 1, 2), {}),
        (X.reshape(24, -1), {}),
        (X * 4.0, {"data_range": (0, 1020)}),
        ((X / 255 - [0.4, 0.5, 0.6]) / 0.2, {"mean": (0.4, 0.5, 0.6), "std": (0.2,)}),
        ((X - 120.0) / 60, {"mean": (120,), "std": (60,)}),
    ],
)
def test_pixel_scales_and_layouts(images, stated):
    same(both(images), **stated)


def test_finer_pixels_keep_their_precision():
    fine = rng().integers(0, 65536, (3, 4, 4), np.uint16)
    [split] = load_dataset((fine, np.arange(3)), Request()).given.values()
    np.testing.assert_allclose(split.images()[split.labels.argsort(), ..., 0], fine / 65535, 1e-6)


@pytest.mark.parametrize(
    "labels",
    [
        Y.astype(np.float32),
        Y[:, None],
        np.eye(3)[Y],
        np.eye(3, dtype=bool)[Y],
        np.eye(3)[Y] * 0.85 + 0.05,
        NAMES[Y],
        np.char.encode(NAMES[Y], "utf-8"),
        NAMES[Y].astype(object),
        Y.astype(str),
    ],
)
def test_label_kinds(labels):
    same(both(labels=labels))


def test_classes_set_the_order():
    same(both(labels=NAMES[(Y + 1) % 3]), classes=("bee fly", "e\u0301land", "ant"))
    same(both(labels=Y + 1), classes=("1", "2", "3"))
    assert same(both(), classes=("a", "b", "c")).class_names == ("a", "b", "c")


def test_npy_pairs_hdf5_and_one_file_per_split():
    Path("npy").mkdir()
    Path("each").mkdir()
    with h5py.File("a.hdf5", "w") as file:
        for name, rows in PARTS.items():
            np.save(f"npy/X_{name}.npy", X[rows])
            np.save(f"npy/y_{name}.npy", Y[rows])
            np.savez(f"each/{name.title()}.npz", X[rows], Y[rows])
            file[f"{name}/images"], file[f"{name}/labels"] = X[rows], Y[rows]
        file["class_names"] = [name.encode() for name in NAMES]
    same("npy")
    same("each")
    assert same("a.hdf5").class_names == tuple(NAMES)
    np.save("npy/train_features.npy", X[12:])
    apart = load_dataset("npy/X_train.npy", Request(), {"test": "each/Test.npz"})
    assert apart.fingerprint() == same("each").fingerprint()


def test_a_new_format_is_a_reader_and_one_line(monkeypatch):
    def read(path, request):
        rows = np.frombuffer(path.read_bytes(), np.uint8).reshape(12, -1)
        return {None: Raw(rows[:, 1:], rows[:, 0], str(path))}

    monkeypatch.setattr(
        formats, "FORMATS", [*formats.FORMATS, formats.Format("own", read, (".own",))]
    )
    for name, rows in PARTS.items():
        np.c_[Y[rows], X[rows].reshape(12, -1)].astype(np.uint8).tofile(f"{name}.own")
    assert not same(".").notes


def test_names_in_one_split_and_numbers_in_another():
    mixed = (X[:12], NAMES[Y[:12]]), (X[12:], Y[12:])
    [doubt] = same(mixed).notes
    assert doubt.about == "the class order"
    assert not same(mixed, classes=tuple(NAMES)).notes


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)


def test_idx_plain_and_gzip_side_by_side():
    for name, rows, suffixes in (
        ("train", slice(12), ["", ".gz"]),
        ("t10k", slice(12, 24), [".gz"]),
    ):
        for suffix in suffixes:
            write_idx(f"{name}-images-idx3-ubyte{suffix}", X[rows, ..., 0])
            write_idx(f"{name}-labels-idx1-ubyte{suffix}", Y[rows].astype(np.uint8))
    same(".", both(X[..., 0]))


def test_svhn_files():
    digits = np.array([0, 4, 9])[Y]
    for name, rows in PARTS.items():
        labels = np.where(digits == 0, 10, digits)[rows, None]
        savemat(f"{name}_32x32.mat", {"X": np.moveaxis(X[rows], 0, 3), "y": labels})
    same(".", both(labels=digits))


def cifar_rows(rows):
    return X[rows].transpose(0, 3, 1, 2).reshape(-1, 3072)


@pytest.mark.parametrize("protocol", ["binary", 2, 4, 5])
def test_cifar_batches(protocol):
    Path("outer/batches").mkdir(parents=True)
    for name, rows in (
        ("data_batch_1", slice(5)),
        ("data_batch_2", slice(5, 12)),
        ("test_batch", slice(12, 24)),
    ):
        if protocol == "binary":
            content = np.c_[Y[rows], cifar_rows(rows)].astype(np.uint8).tobytes()
            Path(f"outer/batches/{name}.bin").write_bytes(content)
        else:
            batch = {b"data": cifar_rows(rows), b"labels": Y[rows].tolist()}
            Path(f"outer/batches/{name}").write_bytes(pickle.dumps(batch, protocol))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add("outer/batches")
    same("outer")
    same("cifar.tar.gz")


def test_a_python_2_cifar_batch():
    row = cifar_rows(slice(1)).tobytes()
    Path("test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff"
        b"\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00" + row + b"tbU\x06labels]K\x00au."
    )
    same("test_batch", {"x_test": X[:1], "y_test": Y[:1]})


GREY = X[:, :4, :4, 0]


def table(header, row, separator=",", before="", after="\n"):
    lines = [header] if header else []
    lines += [row(at, Y[at], GREY[at].ravel()) for at in range(24)]
    return before + after.join(separator.join(map(str, line)) for line in lines) + after


PIXELS = [f"pixel{at}" for at in range(16)]


@pytest.mark.parametrize(
    "text",
    [
        table(["label", *PIXELS], lambda at, y, x: [y, *x]),
        table(None, lambda at, y, x: [y, *x]),
        table(None, lambda at, y, x: [*x, y], "\t"),
        table(None, lambda at, y, x: [f"{v:.18e}" for v in (y, *x)], " "),
        table(["", *range(16), "Class"], lambda at, y, x: [at, *x, NAMES[y]]),
        table(range(17), lambda at, y, x: [y, *x]),
        table(["id", "label", *PIXELS], lambda at, y, x: [at, y, *x], ", ", after=",\n\n,,,\n"),
        table(
            ["Label", *PIXELS],
            lambda at, y, x: [f"{v:.5f}".replace(".", ",") for v in (y, *x / 255)],
            ";",
            before="Chiffres, été;;;\r\n\r\n",
            after="\r\n",
        ),
    ],
    ids=range(8),
)
def test_pixel_csv(text):
    for encoding in ["utf-8-sig"] if text.isascii() else ["utf-8", "utf-16", "cp1252"]:
        Path("a.CSV").write_bytes(text.encode(encoding))
        same("a.CSV", (GREY, Y))


def write_folders(root):
    for name, rows in PARTS.items():
        for at in np.arange(24)[rows]:
            folder = Path(root, name.title(), NAMES[Y[at]])
            folder.mkdir(parents=True, exist_ok=True)
            image, path = Image.fromarray(X[at]), folder / f"ç {at}"
            if at % 4 == 0:
                image.convert("RGBA").save(f"{path}.PNG")
            elif at % 4 == 1:
                exif = Image.Exif()
                exif[0x0112] = 6  # A rotation, which Keras' loader ignores.
                image.save(f"{path}.png", exif=exif)
            else:
                image.save(f"{path}.bmp" if at % 4 == 2 else f"{path}.tif")
            for stray in ("._x.png", "Thumbs.db", "../.DS_Store", "../../README.txt"):
                (folder / stray).write_text("stray")
    Path(root, "Train/.ipynb_checkpoints").mkdir()


def test_class_folders():
    write_folders("my phötos")
    assert same("my phötos").class_names == tuple(NAMES)


def test_images_listed_in_a_csv():
    write_folders("photos")
    files = sorted(Path("photos").rglob("ç*"))
    spellings = (lambda p: p.name, str, lambda p: str(p).replace("/", "\\"))
    lines = [f"{spellings[at % 3](p)};{p.parent.name};{p.parts[1]}" for at, p in enumerate(files)]
    Path("list.csv").write_text("\n".join(["image_file;label;split", *lines]))
    same("list.csv")


def test_order_and_resizing_follow_keras():
    for name in ("2", "10", "train", "B"):
        Path("pictures", name).mkdir(parents=True)
        size = 9 + 11 * len(name)
        Image.fromarray(rng(size).integers(0, 256, (size, 40), np.uint8)).save(
            f"pictures/{name}/a.png"
        )
    theirs = keras.utils.image_dataset_from_directory(
        "pictures", image_size=(16, 16), shuffle=False
    )
    ours = load_dataset("pictures", Request(size=(16, 16), channels=3))
    [split], [(images, _)] = ours.given.values(), theirs
    assert list(ours.class_names) == theirs.class_names
    np.testing.assert_allclose(split.stored[split.labels.argsort()], images, atol=0.51)


def test_sixteen_bit_and_palette_images():
    for name in "ab":
        Path("pictures", name).mkdir(parents=True)
    Image.fromarray(GREY[0].astype(np.uint16) * 257).save("pictures/a/0.png")
    Image.fromarray(GREY[1]).convert("P").save("pictures/b/1.gif")
    same("pictures", (GREY[:2], Y[:2]), channels=1)


def test_python_objects():
    import tensorflow as tf

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X[4 * index : 4 * index + 4], np.eye(3)[Y[4 * index : 4 * index + 4]]

    test = tf.data.Dataset.from_tensor_slices((X[12:], Y[12:]))
    same((Batches(), test))
    same({"Train": (X[:12].tolist(), Y[:12].tolist()), "test": test.shuffle(9).batch(5)})
    same(((X[:12], Y[:12]), test.map(lambda x, y: {"image": x, "label": tf.one_hot(y, 3)})))


def test_flat_rows_of_colour_planes_are_told_from_interleaved_ones():
    smooth = X[:, ::8, ::8].repeat(8, axis=1).repeat(8, axis=2)
    same(both(smooth.reshape(24, -1)), both(smooth))
    same(both(smooth.transpose(0, 3, 1, 2).reshape(24, -1)), both(smooth))


def test_image_files_on_another_scale_need_and_obey_the_data_range():
    for folder, scale, kind in (("deep", 16, np.uint16), ("dim", 1 / 17, np.uint8)):
        for label in range(2):
            Path(folder, str(label)).mkdir(parents=True)
            pixels = np.rint(GREY[label] // 17 * 17.0 * scale).astype(kind)
            Image.fromarray(pixels).save(f"{folder}/{label}/a.png")
        same(folder, (GREY[:2] // 17 * 17, Y[:2]), data_range=(0, 255 * scale))
    with pytest.raises(RobotError, match="--data-range"):
        load_dataset("deep", Request())


def test_data_that_is_left_out_is_named():
    [note] = load_dataset({**both(), "x_extra": X, "y_extra": Y}, Request()).notes
    assert "x_extra" in note
    write_folders("photos")
    shutil.copytree("photos/Test", "photos/unseen")
    assert "unseen" in same("photos").notes[0]


def test_wrapped_class_folders():
    write_folders("inner")
    for name in ("Train", "Test"):
        Path("photos", f"seg_{name}").mkdir(parents=True)
        Path("inner", name).rename(f"photos/seg_{name}/seg_{name}")
    same("photos")


@pytest.mark.parametrize(
    "spell", [lambda p: p.stem, lambda p: "C:\\Users\\me\\" + "\\".join(p.parts)]
)
def test_lists_without_suffixes_or_from_another_machine(spell):
    write_folders("photos")
    lines = [f"{spell(p)},{p.parent.name},{p.parts[1]}" for p in Path("photos").rglob("ç*")]
    Path("list.csv").write_text("\n".join(["id,label,dataset", *lines]))
    same("list.csv")


def test_more_csv_shapes():
    shuffled = table(["note", "label", *PIXELS[::-1]], lambda at, y, x: ["ok", y, *x[::-1]])
    Path("a.csv.gz").write_bytes(gzip.compress(shuffled.encode()))
    Path("b.csv").write_text(table([0, *range(16)], lambda at, y, x: [y, *x]))
    same("a.csv.gz", (GREY, Y))
    same("b.csv", (GREY, Y))


def test_matlab_arrays_that_are_not_svhn():
    labels = np.array([1, 2, 10])[Y]
    savemat("grey.mat", {"images": np.moveaxis(GREY, 0, 2), "labels": Y})
    savemat("colour.mat", {"X": np.moveaxis(X, 0, 3), "y": labels})
    same("grey.mat", (GREY, Y))
    same("colour.mat", (X, Y), classes=("1", "2", "10"))
