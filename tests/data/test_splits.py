import numpy as np
import pytest

from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.splits import three_splits
from tests.helpers import rng


def images(count, seed):
    random = rng(seed)
    labels = np.r_[0:3, random.choice(3, count - 3, p=[0.6, 0.3, 0.1])]
    return random.integers(0, 256, (count, 3, 3), np.uint8), labels


def splits_of(data):
    return three_splits(load_dataset(data, Request()))


@pytest.mark.parametrize("seed", range(3))
def test_a_single_split_is_cut_by_class_without_overlap_whatever_its_order(seed):
    x, y = images(int(rng(seed).integers(50, 400)), seed)
    parts, order = splits_of((x, y)).parts, rng().permutation(len(y))
    shuffled = splits_of((x[order], y[order])).parts
    assert len({key for split in parts.values() for key in split.keys}) == len(y)
    assert sum(map(len, parts.values())) == len(y)
    for name, share in {"train": 0.8, "validation": 0.1, "test": 0.1}.items():
        counts = np.bincount(parts[name].labels, minlength=3)
        assert np.abs(counts - share * np.bincount(y)).max() <= 1.5
        np.testing.assert_array_equal(parts[name].stored, shuffled[name].stored)


def test_copies_of_an_image_stay_in_one_split():
    x, y = images(40, 0)
    splits = splits_of((np.tile(x, (3, 1, 1)), np.tile(y, 3)))
    assert sum(len(set(split.keys)) for split in splits.parts.values()) == 40


def test_a_test_split_is_halved_and_train_is_left_whole():
    splits = splits_of((images(100, 0), images(60, 1)))
    assert [len(split) for split in splits.parts.values()] == [100, 30, 30]
    assert not splits.notes


def test_shared_images_stay_in_the_earlier_split_alone():
    (x, y), (other, labels), test = images(100, 0), images(20, 2), images(60, 1)
    splits = splits_of(((x, y), (np.r_[x[:7], other] / 255, np.r_[y[:7], labels]), test))
    [entry] = splits.left_out
    assert (entry.count, len(splits["train"]), len(splits["validation"])) == (7, 100, 20)
    assert entry.reason == "they are in validation, but also in train"


def test_one_set_given_for_both_validation_and_test_is_halved():
    splits = splits_of((images(100, 0), images(60, 1), images(60, 1)))
    assert (len(splits["validation"]), len(splits["test"])) == (30, 30)


def test_the_bundled_sample():
    splits = splits_of("mnist-sample")
    assert [len(split) for split in splits.parts.values()] == [10_000, 2000, 2000]
    assert not splits.notes
