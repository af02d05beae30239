"""Natural changes, against SciPy's own."""

import colorsys
import io
import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import robot
from robot.engine import keras, ops
from robot.evaluation.levels import level_named
from robot.evaluation.measure import Evaluator
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import CorpusOptions
from robot.methods.attacks.natural import GridSearch, WorstOfK, grid_counts, margins
from robot.methods.generators import make_suite
from robot.settings import layers
from robot.threats.corruptions import CORRUPTIONS, corrupted
from robot.threats.spelling import as_text, read_threat
from tests.hardening.loops import loop_of
from tests.helpers import (
    BUNDLED,
    QUICK,
    Linear,
    blobs,
    flat,
    fragile_model,
    linear,
    linear_model,
    mnist,
    rng,
    split_of,
    wrap,
)

EVERYTHING = "rotate=40,shift=0.2,scale=0.3,blur=1.5,contrast=0.5,brightness=0.2"


def by_scipy(
    image, angle=0, down=0, right=0, zoom=1, blur=0, gain=0, light=0, mode="grid-constant"
):
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    back, sides = np.array([[cos, sin], [-sin, cos]]) / zoom, np.array(image.shape[:2])
    offset = (sides - 1) / 2 - back @ ((sides - 1) / 2 + sides * [down, right])
    planes = [
        ndimage.gaussian_filter(
            ndimage.affine_transform(plane, back, offset, order=1, mode=mode), blur, truncate=8
        )
        for plane in image.transpose(2, 0, 1)
    ]
    moved = np.stack(planes, axis=2)
    return np.clip(moved + gain * (moved - moved.mean(axis=(0, 1))) + light, 0, 1)


@pytest.mark.parametrize(("fill", "mode"), [("black", "grid-constant"), ("edge", "nearest")])
def test_every_change_is_scipys_on_the_host_and_in_a_kernel(fill, mode):
    threat = read_threat(f"{EVERYTHING},fill={fill}").with_size(0.9)
    images = rng().random((12, 17, 22, 3), np.float32)
    members = threat.draw(images.shape, rng(1))
    amounts = 0.9 * members * [40, 0.2, 0.2, 0.3, 1.5, 0.5, 0.2] + [0, 0, 0, 1, 0, 0, 0]
    expected = [by_scipy(one, *own, mode) for one, own in zip(images, amounts, strict=True)]
    np.testing.assert_allclose(threat.apply(members, images), expected, atol=1e-4)
    np.testing.assert_allclose(threat.project(members, images), expected, atol=1e-4)
    np.testing.assert_allclose(threat.apply(0 * members, images), images, atol=1e-5)


def test_a_proposal_beyond_the_range_is_brought_back():
    threat, images = read_threat("blur=1,brightness=0.2"), np.full((2, 6, 6, 1), 0.5, np.float32)
    tests = threat.project(np.float32([[-9, 7], [0, np.nan]]), images)
    np.testing.assert_allclose(np.asarray(tests).mean(axis=(1, 2, 3)), [0.7, 0.5], atol=1e-5)


@pytest.mark.parametrize(
    "spelled",
    ["shift=10%, Rotate = 30", {"rotate": 30.0, "shift": 0.1}, "rotate=30,shift=1/10,blur=0"],
)
def test_a_threat_has_one_stored_spelling(spelled):
    assert as_text(spelled) == "rotate=30,shift=0.1"


def test_a_threat_may_be_an_object():
    assert as_text(read_threat("rotate=30,fill=edge")) == "rotate=30,fill=edge"
    assert layers.user_values(None, {"threat": robot.Threat("l2", 0.1)}) == {
        "norm": "l2",
        "eps": 0.1,
    }


@pytest.mark.core
def test_hue_and_saturation_are_those_of_colorsys():
    threat, images = read_threat("hue=0.5,saturation=0.9"), rng().random((8, 4, 5, 3), np.float32)
    images[:, 0], images[:, 1, :, 0] = images[:, 0, :, :1], images[:, 1, :, 1]  # Greys and ties.
    members, expected = threat.draw(images.shape, rng(1)), images.copy()
    for at in np.ndindex(images.shape[:3]):
        (turn, gain), (hue, share, value) = members[at[0]], colorsys.rgb_to_hsv(*images[at])
        changed = (hue + turn / 2) % 1, min(share * (1 + 0.9 * gain), 1), value
        expected[at] = colorsys.hsv_to_rgb(*changed)
    np.testing.assert_allclose(threat.apply(members, images), expected, atol=1e-4)
    np.testing.assert_allclose(threat.project(members, images), expected, atol=1e-4)


@pytest.mark.core
@pytest.mark.parametrize("channels", [1, 3])
def test_the_verdict_under_jpeg_is_that_of_every_quality_of_the_real_codec(channels):
    case, threat = Linear(5, 24, (8, 8, channels)), read_threat("jpeg=60")

    def stored(image, quality):
        picture = Image.fromarray(np.rint(image * 255).astype(np.uint8).squeeze())
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.atleast_3d(np.asarray(Image.open(file), np.float32)) / 255

    holds = np.ones(24, bool)
    for quality in range(60, 101):
        loaded = np.stack([stored(image, quality) for image in case.images])
        holds &= case.classifier.predict(loaded) == case.labels
    measured = Evaluator(case.classifier, threat).measure(
        split_of(case.images, case.labels), level_named("cascade", threat)
    )
    assert 0 < holds.mean() < 1
    np.testing.assert_array_equal(measured.trial.robust, holds)
    suite = make_suite(
        WorstOfK(), case.classifier, case.images, case.labels, threat, rng(), "exact"
    )
    assert np.isfinite(suite.fol).all()
    np.testing.assert_array_equal(threat.apply(np.zeros((24, 1)), case.images), case.images)


def test_grey_images_have_no_hue_even_in_three_channels():
    threat, colours = read_threat("hue=0.1"), rng().random((2, 6, 6, 3))
    assert threat.fitted_to(colours) == threat
    with pytest.raises(robot.RobotError, match="hue needs RGB images, and these are grey"):
        threat.fitted_to(colours[..., [0, 0, 0]])


def test_a_file_may_hold_it_as_a_section_and_a_flag_takes_the_place_of_the_other_kind():
    Path("t.yaml").write_text("threat:\n  rotate: 30\n  shift: 0.1\n")
    Path("e.yaml").write_text("eps: 0.2\nnorm: l2\n")

    def settings(file, **flags):
        return flat(layers.resolve_for("harden", layers.user_values(file, flags)))

    assert settings("t.yaml").spelled_threat == "rotate=30,shift=0.1"
    assert settings("t.yaml", eps=0.1).threat == robot.Threat("linf", 0.1)
    assert settings("t.yaml").threat == read_threat("rotate=30,shift=0.1")
    assert settings("e.yaml", threat="blur=1").generator == "worst-of-k"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate --threat rotate", "changes with sizes"),
        ("evaluate --threat ''", "allows no change"),
        ("evaluate --threat rotation=30", "Did you mean 'rotate'"),
        ("evaluate --threat rotate=-5", "from 0 to 180"),
        ("evaluate --threat rotate=nan", "from 0 to 180"),
        ("evaluate --threat shift=3", "a share of the side"),
        ("evaluate --threat shift=0,1", "decimal point"),
        ("evaluate --threat blur=1,blur=2", "twice"),
        ("evaluate --threat eps=0.1", "Did you mean 'linf'"),
        ("evaluate --threat linf=8", "8/255"),
        ("evaluate --threat jpeg=0.5", "a whole number, from 1 to 100"),
        ("evaluate --threat hue=30", "from 0 to 0.5"),
        ("evaluate --threat saturation=0.2", "these are grey"),
        ("evaluate --threat patch=5", "a share of the image's area"),
        ("evaluate --threat occlusion=0.0001", "less than one pixel"),
        ("evaluate --threat patch=0.1,rotate=5", "a --threat of its own"),
        ("evaluate --threat patch=0.1 --threat patch=0.2", "patch twice"),
        ("evaluate --threat all --threat blur=1", "stands alone"),
        ("evaluate --threat blur=1 --require jpeg=0.5", "one of these: blur."),
        ("evaluate --threat blur=1 --threat l2=1 --require hue=0.5", "one of these: blur; l2"),
        ("harden --threat all", "is for evaluate"),
        ("harden --threat patch=0.1 --generator worst-of-k", "Use patch-pgd"),
        ("harden --threat l2=1 --threat linf=0.1 --generator pgd", "Use union"),
        ("evaluate --threat rotate=1,fill=red", "fill=black or fill=edge"),
        ("evaluate --threat blur=9", "quarter of the side"),
        ("evaluate --threat blur=1,fill=edge", "no effect"),
        ("evaluate --threat blur=1 --eps 0.1", "one or the other"),
        ("evaluate --threat blur=1 --attack apgd-ce", "single pixels"),
        ("harden --threat blur=1 --generator adapt", "single pixels"),
        ("harden --threat blur=1 --protocol paper", "takes no --threat"),
        ("harden --generator worst-of-k", "Name them with --threat"),
        ("fuzz --set threat=blur=1", "takes no threat"),
    ],
)
def test_a_bad_threat_gets_one_message(command, line, cause):
    status, result, _ = command(*shlex.split(line))
    assert (status, cause in result["error"]) == (2, True), result


@pytest.mark.parametrize("text", ["rotate=30", "rotate=30,shift=0.1", EVERYTHING])
def test_a_grid_has_every_corner_and_spends_its_points(text):
    counts = grid_counts(read_threat(text), 300)
    assert min(counts) >= 2
    assert 120 < np.prod(counts) <= 300


@pytest.mark.core
def test_under_brightness_it_breaks_exactly_the_images_that_a_linear_model_loses():
    case, threat = linear(5), read_threat("brightness=0.05")
    ends = [
        (case.logits + side * case.weights.sum(axis=0)).argmax(axis=1) for side in (-0.05, 0.05)
    ]
    measured = Evaluator(case.classifier, threat).measure(
        split_of(case.images, case.labels), level_named("cascade", threat)
    )
    holds = (ends[0] == case.labels) & (ends[1] == case.labels)
    assert 0 < holds.mean() < 1
    np.testing.assert_array_equal(measured.trial.robust, holds)


def test_no_grid_built_on_scipy_refutes_the_figure():
    (images, labels), model = mnist(40), keras.saving.load_model(BUNDLED)
    classifier, threat = wrap(model, "softmax"), read_threat("rotate=14,shift=0.04")
    ours = (
        Evaluator(classifier, threat)
        .measure(split_of(images, labels), level_named("cascade", threat))
        .trial.robust
    )
    theirs, shifts = np.ones(40, bool), np.linspace(-0.04, 0.04, 4)
    for angle, down, right in itertools.product(np.linspace(-14, 14, 8), shifts, shifts):
        moved = np.stack([by_scipy(one, angle, down, right) for one in images])
        theirs &= classifier.predict(moved.astype(np.float32)) == labels
    turned = ndimage.rotate(images[0], 14, (1, 0), reshape=False, order=1)
    assert np.abs(turned - by_scipy(images[0], 14)).max() < 0.01  # It turns the way SciPy does.
    assert 0.2 < theirs.mean() < 0.9
    assert not (ours & ~theirs).any()
    assert ours.mean() >= theirs.mean() - 0.05


def test_refinement_finds_a_fault_between_the_points_of_the_grid():
    """The label loses only where the mean brightness is within 0.004 of 0.537."""
    images = keras.Input((6, 6, 1))
    gap = ops.abs(keras.layers.GlobalAveragePooling2D()(images) - 0.537) - 0.004
    classifier = wrap(keras.Model(images, ops.concatenate([gap, -gap], axis=1)))
    task = np.full((3, 6, 6, 1), 0.5, np.float32), np.zeros(3, int), read_threat("brightness=0.2")
    for steps, is_found in ((0, False), (25, True)):
        found = GridSearch(points=5, steps=steps).generate(classifier, *task, rng())
        assert (classifier.judge(found.images, task[0], task[2])[1] == is_found).all()


@pytest.mark.core
def test_fol_is_the_gain_that_is_left_within_the_range():
    case, threat = linear(2), read_threat("brightness=0.1")
    task = case.classifier, case.images, case.labels, threat, rng()
    suite = make_suite(WorstOfK(k=1), *task, "exact")
    slope = 0.1 * np.diff(case.weights.sum(axis=0)) * (1 - 2 * case.labels)
    left = np.abs(slope) - slope * suite.members[:, 0]
    np.testing.assert_allclose(suite.fol, (1 - np.exp(-suite.zol)) * left, rtol=0.01, atol=1e-5)


@pytest.mark.core
def test_seeds_keep_their_parameters_in_the_corpus_so_their_tests_get_worse():
    case, threat = linear(5), read_threat("rotate=20,blur=1,brightness=0.1")
    seeds = case.images, case.labels, np.arange(64)

    def worst_margins(generator):
        options = CorpusOptions(seeds=64, visits=9, feedback=True)
        corpus = Corpus(
            options, generator, case.classifier, lambda n, _: [one[:n] for one in seeds]
        )
        for cycle in range(6):
            _, rows, suite = corpus.fuzz(64, threat, rng(cycle), None)
            members = suite.members[np.argsort(rows), None]
            yield margins(case.classifier, threat, members, *seeds[:2])[:, 0]

    kept, anew = (np.array([*worst_margins(WorstOfK(k=2, resume=r))]) for r in (True, False))
    assert (np.diff(kept, axis=0) >= -1e-5).all()
    assert kept[-1].mean() > anew[-1].mean()
    on_edges = [
        np.mean(
            np.abs(WorstOfK(k=1, overshoot=o).generate(None, *seeds[:2], threat, rng())[0]) == 1
        )
        for o in (0, 1)
    ]
    assert on_edges == pytest.approx([0, 0.5], abs=0.12)


@pytest.fixture
def lit():
    """Class 1 has a brighter top half. The model looks at that half alone, so light fools it."""
    labels = np.arange(1200) % 2
    images = rng().uniform(0.45, 0.5, (1200, 6, 6, 1)).astype(np.float32)
    images[:, :3] += 0.1 * labels[:, None, None, None]
    top = np.r_[np.ones(18), np.zeros(18)][:, None] * [0, 1]
    model = linear_model(top, np.array([0, -18 * 0.525]))
    centred = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Rescaling(1, -0.5), model])
    centred.set_weights([top, np.array([0, -18 * 0.025])])
    centred.save("lit.keras")
    np.savez("lit.npz", x=images, y=labels)
    return {"model": "lit.keras", "data": "lit.npz", "threat": "brightness=0.1"}


def test_harden_meets_a_target_under_a_threat(lit):
    settings = {**lit, **QUICK, "learning_rate": 0.05, "averaging": 0.5, "input_range": (0, 1)}
    whole = robot.harden(target=0.9, out="whole", **settings)
    assert (whole.status, whole.confirmed, whole.before.robustness) == ("met", True, 0)
    assert (whole.threat, whole.eps, whole.judged_by) == ({"brightness": 0.1}, None, "grid")
    assert "brightness ± 0.1, searched by a grid with local refinement" in whole.verdict
    assert "FGSM" not in Path("whole/report.html").read_text().partition("All settings")[0]


def test_a_corpus_of_members_resumes_exactly():
    def run(rounds, resume_from=None):
        classifier.set_state(original)
        settings = {"threat": "brightness=0.3,rotate=40", "eps": None, "learning_rate": 0.05}
        settings |= {"corpus": {"seeds": 128, "feedback": True}, "max_rounds": rounds, "target": 1}
        return loop_of(classifier, blobs(), (), WorstOfK(k=2), **settings).run(resume_from)[1]

    original = (classifier := wrap(fragile_model(), "softmax")).get_state()
    first, whole = run(1), run(2)
    assert (first.corpus[3].shape, len(whole.progress.history)) == ((128, 2), 3)
    np.testing.assert_equal(run(2, first).weights, whole.weights)


def test_compare_takes_a_threat(lit, command):
    flags = [word for key, value in lit.items() for word in (f"--{key}", value)]
    status, result, shown = command(
        "compare", *flags, "--seeds", 1, "--passes", 6000, "--learning-rate", 0.05, "--out", "c",
        "--set", "averaging=0", "--set", "corpus.seeds=128",
    )  # fmt: skip
    assert (status, result["attack"], len(result["rows"])) == (0, "grid", 5)
    assert max(row["robustness"] for row in result["rows"]) > 0.8 > result["before"]["robustness"]
    assert "PGD" not in shown + json.dumps([result["verdict"], result["advice"]])
    assert not [text for text in result["warnings"] if "No effect" in text]


def test_corruptions_grow_with_severity_and_follow_the_image():
    images = ndimage.gaussian_filter(rng().random((4, 32, 32, 3)), (0, 1, 1, 0)).astype(np.float32)
    for name in CORRUPTIONS:
        for some in (images, images[..., :1], images[..., :2]):
            mild, severe = (corrupted(some, name, one, rng()) for one in (1, 5))
            assert 0 < np.abs(mild - some).mean() < np.abs(severe - some).mean(), name
            np.testing.assert_allclose(corrupted(some[2:], name, 5, rng()), severe[2:], atol=1e-6)
    blurred = ndimage.gaussian_filter(images, (0, 1, 1, 0))
    np.testing.assert_allclose(corrupted(images, "blur", 5, rng()), blurred, atol=1e-4)
    noise = corrupted(images, "noise", 5, rng()) - images
    assert noise.std() == pytest.approx(0.1, 0.03)


def test_corruptions_are_averages_that_stay_apart_from_robustness(lit):
    result = robot.evaluate(**lit, corruptions=True, verbose=False)
    assert (result.robustness, "corrupt" in result.verdict) == (0, False)
    # From the second severity on, light turns every image into class 1.
    assert result.corruptions.accuracy["light"][1:] == (0.5,) * 4
    assert result.corruptions.accuracy["blur"] == (1,) * 5
    assert result.corruptions.mean == pytest.approx(
        np.mean([*result.corruptions.accuracy.values()])
    )
