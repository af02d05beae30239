"""Data sets as people share them: every file and row is used, or is named with the reason."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from robot.data.dataset import Request
from robot.data.loading import load_dataset
from tests.data.test_bad_data import refused
from tests.data.test_formats import PARTS, X, Y, both, cifar_rows, same

ROWS = {name: range(24)[rows] for name, rows in PARTS.items()}
ALL = {"x": X, "y": Y}


def picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def lines(path, *rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(rows) + "\n")


def in_classes(folder, rows, labels=Y):
    for at in rows:
        picture(f"{folder}/{labels[at]}/{at}.png", X[at])


def flat(folder, rows):
    for at in rows:
        picture(f"{folder}/{at}.png", X[at])


def left_out(dataset):
    return [(one.count, one.what) for one in dataset.left_out if one.may_matter]


@pytest.mark.parametrize("lists", [("Train", "Test"), ("Test",)])
def test_class_folders_beside_a_flat_folder_with_a_list(lists):
    """As GTSRB is shared. Twelve classes, so that sorting the folders as text would show."""
    labels = np.arange(24) % 12
    in_classes("signs/Train", ROWS["train"], labels)
    flat("signs/Test", ROWS["test"])
    flat("signs/Meta", range(2))
    for name in lists:
        home = {at: f"Train/{labels[at]}" if at < 12 else "Test" for at in ROWS[name.lower()]}
        rows = (f"32,{at},{at % 5},{labels[at]},{home[at]}/{at}.png" for at in home)
        lines(f"signs/{name}.csv", "Width,Roi.Y1,Roi.Y2,ClassId,Path", *rows)
    found = same("signs", both(labels=labels))
    assert found.sources["test"] == "signs/Test.csv"
    assert left_out(found) == [(2, "image")]


def only_paths():
    flat("set/test", ROWS["test"])
    lines("set/test.csv", "file", *(f"test/{at}.png" for at in ROWS["test"]))


def empty_labels():
    flat("set/test", ROWS["test"])
    lines("set/test.csv", "file,label", *(f"test/{at}.png," for at in ROWS["test"]))


def with_a_sample_submission():
    flat("set/test", ROWS["test"])
    lines("set/sample_submission.csv", "file,label", *(f"{at}.png,{at % 2}" for at in ROWS["test"]))


@pytest.mark.parametrize(
    "write",
    [
        lambda: flat("set/test", ROWS["test"]),
        lambda: flat("set/test/unknown", ROWS["test"]),
        only_paths,
        empty_labels,
        with_a_sample_submission,
    ],
)
def test_a_split_without_labels_is_left_out_and_the_rest_is_known_as_training_data(write):
    in_classes("set/train", ROWS["train"])
    write()
    found = same("set", {"x_train": X[:12], "y_train": Y[:12]})
    assert (12, "image") in left_out(found)
    assert any("test" in note for note in found.notes)
    assert found.is_training_data


@pytest.mark.parametrize("labels", [{}, {"y_test": np.full(12, -1)}])
def test_arrays_without_labels_are_left_out(labels):
    train = {"x_train": X[:12], "y_train": Y[:12]}
    assert left_out(same({**train, "x_test": X[12:], **labels}, train)) == [(12, "image")]


def test_a_pixel_table_without_labels_is_left_out():
    grey = X[:, :6, :6, 0].reshape(24, -1)
    frame = pd.DataFrame(grey).add_prefix("pixel")
    frame[:12].assign(label=Y[:12]).to_csv("train.csv", index=False)
    frame[12:].to_csv("test.csv", index=False)
    found = same(".", {"x_train": grey[:12], "y_train": Y[:12]})
    assert "test.csv has no column" in found.notes[0]


def test_a_missing_test_image_is_not_replaced_by_a_training_image_of_its_name():
    for name in PARTS:
        flat(f"set/{name}", range(4))
        lines(f"set/{name}.csv", "file,label", *(f"{at}.png,{at % 2}" for at in range(4)))
    Path("set/test/3.png").unlink()
    refused("set", "test.csv, line 5: the image '3.png' does not exist")


def test_images_that_a_list_omits_are_counted():
    flat("set/images", range(24))
    lines("set/labels.csv", "file,label", *(f"{at}.png,{Y[at]}" for at in range(20)))
    lines("set/README.md", "Read me.")
    found = same("set", (X[:20], Y[:20]))
    assert [(one.count, one.what, one.may_matter) for one in found.left_out] == [
        (1, "file", False),
        (4, "image", True),
    ]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_column_of_0_and_1_for_each_class(order):
    for name, rows in ROWS.items():
        flat(f"set/{name}", rows)
        cells = (", ".join([f"{at}.png", *(str(int(Y[at] == c)) for c in order)]) for at in rows)
        lines(f"set/{name}/_classes.csv", "filename, " + ", ".join(f"d{c}" for c in order), *cells)
    assert same("set").class_names == ("d0", "d1", "d2")


def test_an_image_in_two_classes_is_refused_by_its_line():
    flat(".", range(3))
    lines("a.csv", "file,cat,dog", "0.png,1,0", "1.png,0,1", "2.png,1,1")
    refused("a.csv", "line 4: the image is in both cat and dog")


@pytest.mark.parametrize("pack", [lambda x: " ".join(map(str, x)), lambda x: f'"{x.tolist()}"'])
def test_all_pixels_in_one_cell(pack):
    """As FER2013 is shared. The images named like its labels must not be taken for its data."""
    flat(".", range(3))
    grey, usage = X[..., 0], np.repeat(["Training", "PublicTest", "PrivateTest", "Other"], 6)
    rows = (f"{Y[at]},{pack(grey[at].ravel())},{usage[at]}" for at in range(24))
    lines("fer.csv", "emotion,pixels,Usage", *rows)
    found = same("fer.csv", tuple((grey[at : at + 6], Y[at : at + 6]) for at in (0, 6, 12)))
    assert "PrivateTest" in found.sources["test"]
    assert left_out(found) == [(6, "image")]


@pytest.mark.parametrize(
    ("column", "values"),
    [("phase", ("train", "test")), ("is_training", ("True", "False")), ("test", "01")],
)
def test_a_split_column_under_another_name(column, values):
    flat(".", range(24))
    rows = (f"{at}.png,{Y[at]},{values[at >= 12]}" for at in range(24))
    lines("a.csv", f"file,label,{column}", *rows)
    same("a.csv")


@pytest.mark.parametrize("is_shared", [False, True])
def test_metadata_in_json_lines(is_shared):
    every = []
    for name, rows in ROWS.items():
        flat(f"set/{name}", rows)
        home = f"{name}/" * is_shared
        own = [json.dumps({"file_name": f"{home}{at}.png", "label": int(Y[at])}) for at in rows]
        every += own
        lines(
            *(("set/metadata.jsonl", *every) if is_shared else (f"set/{name}/metadata.jsonl", *own))
        )
    assert not same("set").notes


def write_parquet(path, rows, labels=Y):
    def embedded(at):
        Image.fromarray(X[at]).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    features = {"image": {"_type": "Image"}, "label": {"names": ["z", "y", "x"]}}
    table = pa.table({"image": list(map(embedded, rows)), "label": labels[rows]})
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table.replace_schema_metadata(about), path)


def test_parquet_shards():
    write_parquet("set/data/train-00000-of-00002.parquet", range(5))
    write_parquet("set/data/train-00001-of-00002.parquet", range(5, 12))
    write_parquet("set/data/test-00000-of-00001.parquet", range(12, 24))
    found = same("set")
    assert (found.class_names, found.notes) == (("z", "y", "x"), [])
    Path("set/data/train-00001-of-00002.parquet").unlink()
    write_parquet("set/data/test-00000-of-00001.parquet", range(12, 24), np.full(24, -1))
    assert left_out(load_dataset("set", Request())) == [(1, "shard"), (12, "image")]


def test_parquet_names_its_extra(monkeypatch):
    write_parquet("a.parquet", range(3))
    monkeypatch.setattr("robot.base.errors.find_spec", lambda _: None)
    refused("a.parquet", "robot-dl[parquet]")


def test_the_python_version_of_cifar_100():
    Path("cifar").mkdir()
    for name, rows in PARTS.items():
        labels = {b"fine_labels": Y[rows].tolist(), b"coarse_labels": (Y[rows] // 2).tolist()}
        Path("cifar", name).write_bytes(pickle.dumps({b"data": cifar_rows(rows), **labels}, 2))
    names = {b"fine_label_names": [b"a", b"b", b"c"], b"coarse_label_names": [b"ab", b"c"]}
    Path("cifar/meta").write_bytes(pickle.dumps(names, 2))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add("cifar")
    assert same("cifar").class_names == same("cifar.tar.gz").class_names == ("a", "b", "c")
    assert same("cifar", both(labels=Y // 2), outputs=20).class_names == ("ab", "c")


def test_the_binary_version_of_cifar_100():
    for name, rows in PARTS.items():
        np.c_[Y[rows] // 2, Y[rows], cifar_rows(rows)].astype(np.uint8).tofile(f"{name}.bin")
    same(".")
    same(".", both(labels=Y // 2), label_column="coarse")


def test_numbers_give_the_order_of_the_names_beside_them_and_each_image_keeps_its_line():
    flat(".", range(3))
    lines("a.csv", "file,class_name,class_id", "0.png,z,0", "1.png,y,1", "2.png,x,2")
    split = same("a.csv", (X[:3], Y[:3])).given[None]
    for label in range(3):
        assert split.take(split.labels == label).place(0) == f"a.csv, line {label + 2}"


def test_an_empty_class_folder_is_numbered_as_keras_numbers_it():
    names = np.array(["a", "c", "d"])[Y]
    in_classes("set", range(24), names)
    Path("set/b").mkdir()
    assert same("set", (X, Y + (Y > 0))).class_names == ("a", "b", "c", "d")
    assert same("set", ALL, outputs=3).class_names == ("a", "c", "d")


def test_numbered_folders_that_lack_some_of_the_models_classes():
    in_classes("set", range(24), Y * 5)
    same("set", (X, Y * 5), outputs=12)


def test_a_list_that_gives_splits_to_class_folders():
    in_classes("set", range(24))
    for name, rows in ROWS.items():
        lines(f"set/{name}.txt", *(f"{Y[at]}/{at}.png {Y[at]}" for at in rows))
    assert not same("set").notes


def test_a_list_beside_class_folders_counts_only_if_it_says_more():
    in_classes("set", range(6))
    for name, labels, expected in (
        ("labels", 2 - Y, Y),
        ("cameras", np.arange(6) // 3, Y),
        ("labels", np.arange(6) // 3, np.arange(6) // 3),
    ):
        lines(f"set/{name}.csv", "file,a", *(f"{Y[at]}/{at}.png,{labels[at]}" for at in range(6)))
        same("set", (X[:6], expected[:6]))
        Path(f"set/{name}.csv").unlink()


@pytest.mark.parametrize(("listed", "other"), [("test", "train"), ("train", "test")])
def test_a_stale_list_yields_to_folders_that_name_the_other_splits_classes(listed, other):
    names = np.array(["a", "b", "c"])[Y]
    for split in (listed, other):
        in_classes(f"set/{split}", ROWS[split], names)
    numbers = {at: 2 - Y[at] for at in ROWS[listed]} | {ROWS[listed][0]: 1}
    lines(f"set/{listed}/labels.csv", "file,class", *(f"{at}.png,{n}" for at, n in numbers.items()))
    dataset = load_dataset("set", Request())
    split = dataset.given[listed]
    assert [Path(split.path(at)).parent.name for at in range(len(split))] == [
        dataset.class_names[label] for label in split.labels
    ]
    assert "the folders were used" in dataset.notes[0]


def test_arrays_without_a_split_beside_test_arrays_are_training_data():
    assert load_dataset({**ALL, "x_test": X}, Request()).is_training_data


def test_a_listed_name_must_lead_to_one_image_of_its_own():
    flat("a", range(2))
    flat("b", range(1))
    for names, fault in (
        (["0.png", "1.png"], "line 2: the image '0.png' could be a/0.png or b/0.png"),
        (["a/0.png", "b/1.png"], "line 3: the image 'b/1.png' does not exist"),
    ):
        lines("list.csv", "file,label", *(f"{name},{at}" for at, name in enumerate(names)))
        refused("list.csv", fault)
    lines("a/list.csv", "file,label", "cats/1.png,0", "dogs/1.png,1")
    refused("a/list.csv", "line 3", "both lead to a/1.png")


def test_a_models_own_tables_never_supply_labels():
    for name, rows in ROWS.items():
        in_classes(f"set/{name}", rows)
    lines("set/test_predictions.csv", "file,label", *(f"{at}.png,0" for at in ROWS["test"]))
    lines("set/val_loss.csv", "epoch,a,b,c,d", "0,1,2,3,4", "1,1,2,3,4")
    same("set")


def test_a_replaced_split_is_counted():
    found = load_dataset(both(), Request(), {"test": (X[:3], Y[:3])})
    assert [(one.count, one.reason) for one in found.left_out] == [
        (12, "--test-data takes their place")
    ]


def test_a_close_call_for_the_label_column_is_a_warning():
    flat(".", range(24))
    lines("a.csv", "file,kind,camera", *(f"{at}.png,{'abc'[Y[at]]},{at % 2}" for at in range(24)))
    [doubt] = same("a.csv", ALL).notes
    assert doubt.about == "the label column"
    assert all(part in doubt for part in ("'kind'", "'camera'", "--label-column"))
    assert not same("a.csv", ALL, label_column="kind").notes


@pytest.mark.parametrize("header", ["file,label", "file,kind", "label,file"])
def test_an_empty_label_column_is_named(header):
    flat(".", range(3))
    row = ",{}.png" if header.startswith("label") else "{}.png,"
    lines("a.csv", header, *map(row.format, range(3)))
    refused("a.csv", f"the label column '{header.replace('file', '').strip(',')}' is empty")


def test_an_assumed_encoding_is_a_warning_and_the_flag_settles_it():
    names, grey = np.array(["a", "кот", "ёж"])[Y], X[:, :4, :4, 0].reshape(24, -1)
    frame = pd.DataFrame(grey).add_prefix("p").assign(label=names)
    frame.to_csv("a.csv", index=False, encoding="cp1251")
    np.savez("a.npz", x=grey, y=np.char.encode(names, "cp1251"))
    for source in ("a.csv", "a.npz"):
        [doubt] = load_dataset(source, Request()).notes
        assert "cp1252" in doubt
        assert "--encoding" in doubt
        found = same(source, (grey, Y), encoding="cp1251")
        assert (found.class_names, found.notes) == (("a", "кот", "ёж"), [])
    refused("a.csv", "is not in --encoding utf-8", encoding="utf-8")


def test_lines_are_counted_across_titles_gaps_and_quoted_breaks():
    flat(".", range(2))
    rows = ["My list", "", "file,label,note", '0.png,a,"two', 'lines"', ""]
    lines("a.csv", *rows, "1.png,,")
    refused("a.csv", "line 7: the label is missing")
    lines("a.csv", *rows, "# a comment", "1.png,b,")
    refused("a.csv", "line 7: the image '# a comment' does not exist")
    lines("a.csv", *rows, "1.png,b,")
    assert load_dataset("a.csv", Request()).left_out[0].examples == ("a.csv, line 1",)


@pytest.mark.parametrize("rows", [3, 300])
def test_a_row_with_too_many_values(rows):
    lines("a.csv", "label,a,b,c,d", *["0,1,2,3,99", "1,1,2,3,99"] * rows, "1,1,2,3,4,5")
    refused("a.csv", f"line {2 * rows + 2}: more values than the 5")


@pytest.mark.parametrize("stated", [None, "target"])
def test_a_side_column_never_stands_in_for_the_labels_that_a_test_table_lacks(stated):
    flat("set/images", range(24))
    lines("set/train.csv", "file,smoker,target", *(f"{n}.png,{n % 2},{Y[n]}" for n in range(12)))
    lines("set/test.csv", "file,smoker", *(f"{n}.png,{n % 2}" for n in range(12, 24)))
    found = same("set", {"x_train": X[:12], "y_train": Y[:12]}, label_column=stated)
    assert any("has no column 'target'" in note for note in found.notes)


def test_splits_within_each_class_folder():
    for at in range(24):
        picture(f"set/{Y[at]}/{'test' if at >= 12 else 'train'}/{at}.png", X[at])
    same("set")


def test_lists_of_splits_masks_and_conflicting_labels_draw_warnings():
    in_classes("set/images", range(24))
    lines("set/meta/train.txt", "0/0")
    picture("set/images/1/masks/0.png", X[0])
    found = load_dataset("set", Request())
    assert found.class_names == ("0", "1", "2")
    for note, part in zip(found.notes, ("assign splits", "masks", "another label"), strict=True):
        assert part in note


def test_images_and_labels_in_a_container_each():
    for name, rows in PARTS.items():
        np.savez(f"kmnist-{name}-imgs.npz", X[rows])
        with h5py.File(f"kmnist-{name}-labels.h5", "w") as file:
            file["y"] = Y[rows]
    same(".")


def test_valid_utf_8_is_never_taken_for_another_encoding():
    lines("a.csv", "label,a,b,c,d", "c0,1,2,3,99", "cXX猫,1,2,4,99")
    found = load_dataset("a.csv", Request())
    assert (found.class_names, found.notes) == (("c0", "cXX猫"), [])
