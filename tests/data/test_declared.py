"""A model's own list of labels numbers the data's classes."""

import numpy as np
import pytest

from robot.data.dataset import Request
from robot.data.loading import load_dataset

IMAGES = np.arange(3, dtype=np.uint8)[:, None, None] * np.full((2, 2), 100, np.uint8)
NAMES = ["ant", "käfer", "sea_lion"]


def read(content, labels=NAMES, outputs=3, **more):
    request = Request(outputs=outputs, label_lists=[("labels.txt", content)], **more)
    dataset = load_dataset((IMAGES, np.array(labels)), request)
    [split] = dataset.given.values()
    return split.labels[np.argsort(split.rows)].tolist(), dataset


@pytest.mark.parametrize(
    "content",
    [
        "sea lion\nAnt\nkäfer".encode(),
        "sea lion \r\nAnt\r\nka\u0308fer\r\n\r\n".encode("utf-8-sig"),
        "sea lion\nAnt\nkäfer\n".encode("utf-16"),
        "0 sea lion\n1 Ant\n2 käfer\n".encode(),
        '2: "Ant",\n1: "sea lion",\n3: "käfer",\n'.encode(),
        "n02077923 sea lion\nn02219486 ant, emmet\nn02165456 ladybug, käfer\n".encode(),
    ],
)
def test_names_are_numbered_as_the_list_has_them(content):
    labels, dataset = read(content)
    assert (labels, dataset.names_from, dataset.notes) == ([1, 2, 0], "labels.txt", [])


def test_numbers_take_their_names_from_the_list_unless_it_lists_those_numbers():
    labels, dataset = read(b"crane\nb\ncrane", [0, 1, 2])
    assert (labels, dataset.class_names) == ([0, 1, 2], ("crane, 0", "b", "crane, 2"))
    assert read(b"8\n3\n5", [3, 5, 8])[0] == [1, 2, 0]


@pytest.mark.parametrize(
    ("content", "note"), [(b"ant\nbee", "2 lines"), (b"sea lion\nant\nbee", "not those of")]
)
def test_a_list_that_does_not_fit_is_named_and_changes_nothing(content, note):
    labels, dataset = read(content)
    assert (labels, dataset.names_from, note in dataset.notes[0]) == ([0, 1, 2], "", True)


def test_names_that_differ_only_in_case_are_two_classes():
    assert read(b"a\nb\nA", ["A", "a", "b"])[0] == [2, 0, 1]


def test_stated_classes_come_before_the_list():
    assert read("sea lion\nant\nkäfer".encode(), classes=tuple(NAMES[::-1]))[0] == [2, 1, 0]


def test_labels_that_already_leave_room_for_the_background_are_not_shifted():
    assert read(b"background\na\nb\nc", [1, 2, 3], 4)[0] == [1, 2, 3]
    assert read(b"a\nb\nc\nbackground", NAMES, 4)[1].class_names == (*NAMES, "background")
