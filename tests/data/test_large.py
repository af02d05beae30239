"""Large arrays, with the size at which they count as large turned down."""

import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import robot
from robot.base.files import cache_folder
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.readers import pictures
from robot.engine import spill
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import CorpusOptions, Recipe
from robot.hardening.retraining import Retrainer
from robot.methods.attacks.gradient import FGSM
from robot.results.events import ignore
from robot.threats.balls import Ball
from tests.helpers import blobs, fragile_model, rng, split_of, wrap

PIXELS, LABELS = rng().integers(0, 256, (90, 6, 5, 3), np.uint8), np.arange(90) % 3


def turn_down(monkeypatch):
    monkeypatch.setattr(spill, "LARGE", 2000)
    monkeypatch.setattr(spill, "_VALUES_PER_PIECE", 700)


def is_on_disk(array):
    return isinstance(array, np.memmap) or (hasattr(array, "base") and is_on_disk(array.base))


class Stream(list):
    on_epoch_end = None


def as_npy():
    np.save("x.npy", PIXELS)
    np.save("y.npy", LABELS)
    return "x.npy"


def as_npz():
    np.savez_compressed("data.npz", x=np.asfortranarray(PIXELS / 255), y=LABELS)
    return "data.npz"


def as_hdf5():
    with h5py.File("data.h5", "w") as file:
        file["x"], file["y"] = PIXELS.transpose(0, 3, 1, 2).astype(np.int32), LABELS
    return "data.h5"


def as_stream():
    return Stream((PIXELS[at : at + 9], LABELS[at : at + 9]) for at in range(0, 90, 9))


def as_folders():
    for at, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        Path("data", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"data/{label}/{at}.png")
    return "data"


def only_split(source, **request):
    [split] = load_dataset(source, Request(**request)).given.values()
    return split


@pytest.mark.parametrize("store", [as_npy, as_npz, as_hdf5, as_stream, as_folders])
def test_large_data_stays_8_bit_on_disk_and_reads_the_same(store, monkeypatch):
    expected = only_split((PIXELS, LABELS))
    turn_down(monkeypatch)
    found = only_split(store())
    part = found.take(found.labels == 1).sample(7)
    assert part.stored.array.dtype == np.uint8
    assert is_on_disk(part.stored.array)
    np.testing.assert_array_equal(found.images(), expected.images())
    wanted = expected.images(expected.labels == 1)[:7]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(part)).images(), wanted)


def test_a_suite_on_disk_gives_the_figures_of_one_in_memory(monkeypatch):
    def figures(name):
        usual = {"eps": 0.1, "input_range": (0, 1), "verbose": False}
        made = robot.fuzz(fragile_model(), blobs(), generator="fgsm", out=name, **usual)
        kept = robot.select(name, "deepgini", keep=0.5, verbose=False)
        return made.suite.tests, kept.suite.tests

    expected = figures("memory.npz")
    turn_down(monkeypatch)
    for found, wanted in zip(figures("disk.npz"), expected, strict=True):
        assert is_on_disk(found)
        np.testing.assert_array_equal(found, wanted)


def test_a_round_of_all_training_images_is_fuzzed_in_pieces_on_disk(monkeypatch):
    turn_down(monkeypatch)
    data, classifier, threat = blobs(), wrap(fragile_model()), Ball("linf", 0.1)
    train = split_of(data["x_train"][..., None], data["y_train"])
    retrainer = Retrainer(classifier, train, Recipe(), ignore)
    corpus = Corpus(CorpusOptions(seeds=0), FGSM(), classifier, retrainer.seeds.draw)
    seeds, rows, suite = corpus.fuzz(100, threat, rng(), None)
    assert is_on_disk(seeds)
    assert is_on_disk(suite.tests)
    np.testing.assert_array_equal(suite.seed_indices, np.arange(100))
    np.testing.assert_array_equal(suite.labels, data["y_train"][rows])
    np.testing.assert_allclose(threat.distance(suite.tests, seeds), 0.1, atol=1e-6)


def test_images_are_decoded_once_and_again_when_they_change(monkeypatch):
    decoded, usual = [], pictures.pixels
    monkeypatch.setattr(pictures, "pixels", lambda *a: decoded.append(a[0].name) or usual(*a))

    def newly_decoded(**request):
        decoded.clear()
        return only_split("data", **request), sorted(decoded)

    as_folders()
    assert [len(newly_decoded()[1]) for _ in range(2)] == [90, 0]
    before = Path("data/0/0.png").stat()
    Image.fromarray(255 - PIXELS[0]).save("data/0/0.png")
    os.utime("data/0/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("data/1/1.png").unlink()
    split, names = newly_decoded()
    assert names == ["0.png"]
    changed = np.concatenate([255 - PIXELS[:1], PIXELS[2:]]), np.delete(LABELS, 1)
    np.testing.assert_array_equal(split.images(), only_split(changed).images())
    entries = list(cache_folder().iterdir())
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-50])
    assert len(newly_decoded()[1]) == 89
    assert newly_decoded(size=(4, 4))[0].shape == (4, 4, 3)


def test_a_cache_that_cannot_be_written_costs_only_time(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ROBOT_CACHE", "file/cache")
    turn_down(monkeypatch)
    assert len(only_split(as_folders())) == 90
