"""Any input gives a result or a `RobotError`, and packaging changes no figure. Seeded."""

import contextlib
import copy
import json
import math
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from robot import RobotError
from robot.base.records import merged
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.names import role_of, split_of
from robot.models.formats.legacy import mend
from robot.settings import files, layers
from robot.settings.schema import Keys
from tests.data.test_layouts import picture
from tests.helpers import flat, rng
from tests.test_promises import keys_of


def seeded(examples):
    phases = Phase.generate, Phase.shrink
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, phases=phases,
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip


def config(file=None, sets=(), **flags):
    return flat(layers.resolve(layers.user_values(file, flags, sets)))


def result_or_refusal():
    return contextlib.suppress(RobotError)


WORDS = st.text("abcXYZ019 _-.é猫#:", min_size=1, max_size=6).filter(lambda w: w == w.strip())
TRICKY = st.sampled_from(
    [
        "no",
        "on",
        "010",
        "1e3",
        "1:30",
        "2020-01-01",
        "0x1F",
        "1.10",
        "null",
        "1_0",
        ".inf",
        "=",
        "~x",
    ]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
SPELLINGS = {
    "train": ["train", "training"],
    "validation": ["val", "valid", "dev"],
    "test": ["test", "testing", "t10k"],
}


@seeded(200)
@given(st.data(), st.sampled_from(list(SPELLINGS)), st.sampled_from("_- ./"))
def test_a_name_gives_its_split_and_role_in_any_order_and_case(data, split, mark):
    word, role = data.draw(st.sampled_from([("x", "images"), ("labels", "labels")]))
    parts = [data.draw(st.sampled_from(SPELLINGS[split])), word, "mnist"]
    name = data.draw(st.sampled_from([str.lower, str.upper]))(
        mark.join(data.draw(st.permutations(parts)))
    )
    assert (split_of(name), role_of(name)) == (split, role)


@seeded(80)
@given(st.lists(ANYTHING | WORDS, min_size=4, max_size=4), st.lists(WORDS | TRICKY, max_size=3))
def test_any_labels_give_class_numbers_or_a_refusal(labels, classes):
    images = rng().integers(0, 256, (4, 2, 2), np.uint8)
    with result_or_refusal():
        found = load_dataset((images, labels), Request(classes=tuple(classes)))
        assert set(found.given[None].labels) <= set(range(len(found.class_names)))


CELLS = st.sampled_from(
    ["", "0", "1", "200", "0.5", "a", "label", "split", "test", '"', "a.png", "# x"]
)


@seeded(150)
@given(st.lists(st.lists(CELLS, max_size=6), max_size=5), st.sampled_from(",;\t "))
def test_any_table_gives_images_or_a_message_of_our_own(rows, mark):
    Path("a.csv").write_text("\n".join(map(mark.join, rows)))
    try:
        assert sum(map(len, load_dataset("a.csv", Request()).given.values())) <= len(rows)
    except RobotError as error:
        assert error.__cause__ is None  # noqa: PT017


@seeded(40)
@given(st.data(), st.lists(WORDS.map("c{}".format), min_size=2, max_size=4, unique_by=str.lower))
def test_renaming_reordering_and_re_encoding_change_no_figure(data, names):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    images, labels = rng().integers(0, 256, (16, 6, 6), np.uint8), np.arange(16) % len(names)
    wanted = load_dataset(((images[:8], labels[:8]), (images[8:], labels[8:])), Request())
    spelled = [pick(*SPELLINGS[split]) for split in ("train", "test")]
    frame = pd.DataFrame(
        {"split": np.repeat(spelled, 8), pick("label", "Class"): np.array(sorted(names))[labels]}
    )
    form = pick("pixels", "packed", "list", "folders")
    with tempfile.TemporaryDirectory() as folder:
        if form == "pixels":
            frame = frame.join(pd.DataFrame(images.reshape(16, -1) / pick(1, 255)).add_prefix("p"))
        elif form == "packed":
            frame["pixels"] = [" ".join(map(str, image.ravel())) for image in images]
        else:
            homes = frame.agg("/".join, axis=1) if form == "folders" else ["images"] * 16
            frame["file"] = [
                f"{home}/{at}{pick('.png', '.BMP', '.tif')}" for at, home in enumerate(homes)
            ]
            for file, image in zip(frame["file"], images, strict=True):
                picture(Path(folder, file), image)
        frame = frame.iloc[
            data.draw(st.permutations(range(16))), rng(pick(0, 1, 2)).permutation(frame.shape[1])
        ]
        if form != "folders":
            mark, point = pick((",", "."), (";", ","), ("\t", "."))
            style = {"sep": mark, "decimal": point, "lineterminator": pick("\n", "\r\n")}
            encoding = pick("utf-8", "utf-8-sig", "utf-16")
            frame.to_csv(Path(folder, "a.csv"), index=pick(True, False), encoding=encoding, **style)
        found = load_dataset(folder, Request())
    assert (found.fingerprint(), found.notes) == (wanted.fingerprint(), [])


@seeded(150)
@given(
    st.dictionaries(st.sampled_from([*keys_of(Keys), "extends", "command"]), ANYTHING, max_size=2)
)
def test_any_settings_give_a_refusal_or_a_configuration_that_reads_back_the_same(values):
    Path("a.yaml").write_text(yaml.safe_dump(values))
    try:
        first = layers.resolve(layers.user_values("a.yaml", {}))
    except RobotError:
        return
    Path("b.yaml").write_text(files.dump(first, "harden"))
    assert layers.resolve(layers.user_values("b.yaml", {})).as_stored() == first.as_stored()


LAYER = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(
        ["seed", "patience", "train.epochs", "corpus.visits"], st.integers(1, 9)
    ),
)


@seeded(40)
@given(st.lists(LAYER, min_size=4, max_size=4))
def test_the_highest_layer_that_sets_a_key_wins(stack):
    parent, file, flags, sets = stack
    Path("parent.yaml").write_text(yaml.safe_dump(parent))
    Path("a.yaml").write_text(yaml.safe_dump({"extends": "parent.yaml", **file}))
    found = config("a.yaml", [f"{key}={value}" for key, value in sets.items()], **flags)
    assert found == config(**merged(merged(parent, file), merged(flags, sets)))


@seeded(60)
@given(
    st.lists(
        TRICKY | st.from_regex(r"[A-Za-z0-9][\w.+-]{0,4}", fullmatch=True), min_size=1, max_size=3
    )
)
def test_a_class_name_is_the_text_as_typed(names):
    listed = f"[{', '.join(names)}]"
    Path("a.yaml").write_text(f"classes: {listed}")
    for found in (
        config("a.yaml"),
        config(sets=[f"classes={listed}"]),
        config(classes=",".join(names)),
    ):
        assert found.classes == tuple(names)


@seeded(100)
@given(
    st.integers(0, 255), st.integers(255, 10**6), st.sampled_from(["{}/{}", " {} / {} ", "{}.0/{}"])
)
def test_a_radius_is_the_nearest_float_to_its_fraction(top, bottom, form):
    assert Keys.parse({"eps": form.format(top, bottom)}).radii == (float(Fraction(top, bottom)),)


@seeded(400)
@given(st.text("0159.,/e-_ %[]", max_size=12))
def test_any_text_gives_radii_within_the_pixel_range_or_a_refusal(text):
    with result_or_refusal():
        radii = Keys.parse({"eps": text}).radii
        assert all(math.isfinite(radius) and 0 <= radius <= 1 for radius in radii)


def old_layer(kind, name, **options):
    return {"class_name": kind, "name": name, "config": {"name": name, **options}}


OLD_LAYERS = [
    old_layer("Conv2D", "conv1/conv", batch_input_shape=[None, 6, 6, 1], filters=2),
    old_layer("BatchNormalization", "norm", axis=[3], fused=True),
    old_layer(
        "DepthwiseConv2D",
        "depth",
        groups=1,
        dtype={"class_name": "Policy", "config": {"name": "float32"}},
    ),
    old_layer("RandomCrop", "crop", height=4, width=4),
    old_layer("TFOpLambda", "op", function="math.truediv")
    | {"inbound_nodes": [["norm", 0, 0, {"y": 2.0}]]},
]


def places_in(value):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places_in(value[key])


@seeded(200)
@given(st.data(), st.permutations(OLD_LAYERS))
def test_mending_keeps_the_layers_and_their_order_and_refuses_what_is_damaged(data, layers):
    original = {"class_name": "Sequential", "config": copy.deepcopy(layers)}
    mended = mend(original, by_keras_2=True)
    assert original["config"] == layers
    kept = [one["config"].get("name") for one in mended["config"]["layers"]]
    assert list(filter(None, kept)) == [one["name"].replace("/", "_") for one in layers]
    assert mend(mended, by_keras_2=True) == mended

    holder, key = data.draw(st.sampled_from(list(places_in(original))))
    holder[key] = data.draw(ANYTHING)
    with result_or_refusal():
        json.dumps(mend(original, by_keras_2=True))
