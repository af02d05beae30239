"""TFLite and ONNX files: their own answers, the searches on them, and `harden --export`."""

import hashlib
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import robot
from robot.engine import keras
from robot.evaluation.levels import CASCADE, STANDARD
from robot.evaluation.measure import Evaluator
from robot.methods.attacks.rays import RayS
from robot.models.loading import load_model
from robot.models.notes import read_notes
from robot.models.steered import Steered
from robot.models.twin.graph import RULES
from robot.threats.balls import Ball
from tests.helpers import BUNDLED, QUICK, blobs, linear, linear_model, rng, split_of, wrap
from tests.release.conftest import to_tflite


def save_onnx(name, weights, bias, shape=("n", 6, 6, 1), kind="float32", last=None, **options):
    """A linear model, written node by node."""
    nodes = [
        helper.make_node("Cast", ["x"], ["real"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["real"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["z"]),
        helper.make_node(last or "Identity", ["z"], ["y"], **({"axis": 1} if last else {})),
    ]
    kinds = [helper.np_dtype_to_tensor_dtype(np.dtype(one)) for one in (kind, "float32", "int64")]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", kinds[0], shape)],
        [helper.make_tensor_value_info("y", kinds[1 + (last == "ArgMax")], None)],
        [numpy_helper.from_array(np.float32(v), n) for n, v in (("w", weights), ("b", bias))],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, name, **options)
    return name


def by_litert(path, inputs):
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    [first], [last] = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = first["quantization"]
    for one in (np.rint(inputs / scale) + zero).clip(-128, 127) if scale else inputs:
        interpreter.set_tensor(first["index"], one[None].astype(first["dtype"]))
        interpreter.invoke()
        yield interpreter.get_tensor(last["index"])[0].argmax()


@pytest.mark.parametrize("source", [None, BUNDLED])
def test_a_plain_lenet_in_int8_scores_nothing_at_the_usual_radius(int8_lenet, source):
    result = robot.evaluate(int8_lenet, source=source, eps=0.3, samples=60, verbose=False)
    assert (result.robustness, result.reliable) == (0, True)
    assert result.clean_accuracy > 0.9
    assert (result.attack, result.conversion is None) == ("cascade", source is None)
    assert result.deployed == "TFLite with int8 input and int8 output"
    assert (
        result.provenance["file_sha256"]
        == hashlib.sha256(Path(int8_lenet).read_bytes()).hexdigest()
    )
    assert not result.warnings


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        pytest.param(1, {}, marks=pytest.mark.core),
        (1, {"shape": (1, 1, 6, 6), "last": "Softmax"}),
        (1, {"shape": (4, 36), "save_as_external_data": True, "size_threshold": 0}),
        (255, {"kind": "uint8"}),
    ],
)
@pytest.mark.parametrize("attack", ["queries", "fgsm+pgd"])
def test_exactly_the_images_within_reach_of_a_linear_file_are_broken(
    scale, options, attack, monkeypatch
):
    if attack == "queries":
        monkeypatch.delitem(RULES, "Gemm")
    case = linear(2)
    file = save_onnx("m.bin", case.weights / scale, case.bias, **options)
    eps = round(255 * float(np.median(case.distances("linf")))) / 255
    given = {} if scale == 255 else {"input_range": (0, 1)}
    data = case.images, case.labels
    result = robot.evaluate(file, data, eps=eps, attack="standard", verbose=False, **given)
    expected = np.mean(case.distances("linf") > eps)
    assert result.robustness == pytest.approx(expected, abs=0.05 * (scale == 255))
    assert result.attack == attack
    assert (
        (result.pgd_accuracy is None) == ("weaker test" in result.verdict) == (attack == "queries")
    )


def test_rays_needs_nothing_but_the_class():
    case = linear(2)
    hard = keras.layers.Lambda(lambda z: keras.ops.one_hot(keras.ops.argmax(z, 1), 2), (2,))
    classifier = wrap(linear_model(case.weights, case.bias, (6, 6, 1), hard))
    threat = Ball("linf", float(np.median(case.distances("linf"))))
    found = RayS(flips=400).generate(classifier, case.images, case.labels, threat, rng()).images
    broken = classifier.judge(found, case.images, threat)[1] != case.labels
    assert not broken[case.distances("linf") > threat.eps].any()
    assert broken[case.distances("linf") < 0.95 * threat.eps].all()


@pytest.mark.parametrize("level", [pytest.param(STANDARD, marks=pytest.mark.core), CASCADE])
@pytest.mark.usefixtures("_short_square")
def test_with_a_source_the_verdict_is_the_files_and_the_search_goes_on_to_its_boundary(level):
    """The file's boundary lies 1.0 logits from the source's, on the far side for class 0."""
    case = linear(2)
    file = wrap(load_model(save_onnx("m.onnx", case.weights, case.bias + np.array([1, 0]))).model)
    lead = (case.logits[:, 0] + 1 - case.logits[:, 1]) * (1 - 2 * case.labels)
    distances = lead / np.abs(np.diff(case.weights)).sum()
    threat, steered = Ball("linf", float(np.median(distances))), Steered(file, case.classifier)
    trial = (
        Evaluator(steered, threat)
        .measure(split_of(case.images, case.labels), level, probe=False)
        .trial
    )
    np.testing.assert_array_equal(trial.clean, distances > 0)
    np.testing.assert_array_equal(trial.robust, distances > threat.eps)


def test_a_source_that_is_another_model_is_noticed_and_cannot_flatter_the_file(toy, monkeypatch):
    monkeypatch.delitem(RULES, "MatMul")  # The source leads only a file that has no twin.
    sturdy = np.eye(36, 3) * 20
    linear_model(sturdy, np.zeros(3)).save("other.keras")
    Path("f.tflite").write_bytes(to_tflite(keras.saving.load_model("fragile.keras"), batch=1))
    result = robot.evaluate(
        "f.tflite",
        "blobs.npz",
        source="other.keras",
        eps=0.2,
        attack="standard",
        require=0,
        verbose=False,
    )
    assert (result.robustness, result.conversion.robustness.other) == (0, 1)
    assert result.standard_robustness > 0.5
    assert (result.attack, result.reliable, result.status) == ("fgsm+pgd+queries", False, "not_met")
    assert "FGSM+PGD and queries" in result.verdict


@pytest.mark.parametrize("ends", ["uint8", "float32"])
def test_a_quantised_file_that_takes_8_bit_pixels_is_fed_them(toy, ends):
    fragile = keras.saving.load_model("fragile.keras")
    model = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Rescaling(1 / 255), fragile])
    examples = np.r_[blobs()["x_train"][::9], np.eye(6)[None] * 255][..., None]
    Path("m.tflite").write_bytes(to_tflite(model, examples, ends))
    result = robot.evaluate("m.tflite", "blobs.npz", threat="brightness=0.02", verbose=False)
    assert "range 0..255" in result.understood["input"]
    assert (result.clean_accuracy, result.attack) == (1, "grid")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate --model cut.tflite", "cut.tflite does not run as TFLite"),
        ("evaluate --model cut.onnx", "cut.onnx cannot be read"),
        ("evaluate --model empty.onnx", "empty.onnx does not run as ONNX"),
        ("evaluate --model argmax.onnx", "without its final argmax"),
        ("evaluate --model m.onnx --source m.onnx", "takes the Keras model"),
        ("evaluate --source lenet5-mnist", "is for a --model that is a TFLite"),
        ("evaluate --model lenet.tflite --metrics", "without --metrics"),
        ("evaluate --model m.onnx --jobs 2", "leave out --jobs"),
        ("evaluate --baseline m.onnx --attack queries", "It has 2 classes, not 10"),
        ("harden --export onnx,tflite8", "Did you mean 'tflite'"),
        *[
            (f"{name} --model lenet.tflite", "or the float ONNX file that it came from")
            for name in ("harden", "compare", "fuzz", "coverage", "certify")
        ],
    ],
)
def test_a_bad_file_or_use_gets_one_message(command, int8_lenet, line, cause):
    case = linear(2)
    whole = Path(save_onnx("m.onnx", case.weights, case.bias)).read_bytes()
    save_onnx("argmax.onnx", case.weights, case.bias, last="ArgMax")
    Path("cut.onnx").write_bytes(whole[:200])
    Path("empty.onnx").touch()
    Path("cut.tflite").write_bytes(Path(int8_lenet).read_bytes()[:50_000])
    status, result, shown = command(*shlex.split(line))
    assert (status, cause in result["error"], "Traceback" in shown) == (2, True, False), result


def test_without_the_extra_the_message_names_it(command, int8_lenet, monkeypatch):
    monkeypatch.setattr("robot.base.errors.find_spec", lambda _: None)
    for arguments in (("evaluate", "--model", int8_lenet), ("harden", "--export", "onnx")):
        status, result, _ = command(*arguments)
        assert (status, "[deploy]'" in result["error"]) == (2, True)


@pytest.mark.usefixtures("_no_short_searches", "_short_square")
def test_exports_run_in_their_own_runtimes_and_pass_the_gate_against_the_old_model(toy, command):
    result = robot.harden(
        "fragile.keras",
        "blobs.npz",
        eps=0.1,
        out="r",
        export="tflite-int8",
        learning_rate=0.03,
        input_range=(0, 1),
        **QUICK,
    )
    assert [one.kind for one in result.exports] == ["tflite-int8"]
    result = robot.harden(out="r", resume=True, export="onnx", verbose=False)
    images, labels = blobs()["x_test"][..., None] / np.float32(255), blobs()["y_test"]
    for one in result.exports:
        if one.kind == "onnx":
            answers = (
                onnxruntime.InferenceSession(one.path).run(None, {"images": images})[0].argmax(1)
            )
        else:
            answers = np.array([*by_litert(one.path, images)])
        assert one.conversion.clean_accuracy.model == np.mean(answers == labels) > 0.9
        assert one.conversion.robustness.model == pytest.approx(result.after.robustness, abs=0.1)
        assert f"The {one.kind} file keeps" in result.verdict
        assert read_notes(one.path)[:4] == read_notes("r/model.keras")[:4]
    status, gate, _ = command(
        "evaluate", "--model", "r/model-int8.tflite", "--source", "r/model.keras", "--eps", 0.1,
        "--data", "blobs.npz", "--baseline", "fragile.keras", "--attack", "standard",
    )  # fmt: skip
    assert (status, "stored in the model" in gate["understood"]["input"]) == (0, True)
    assert gate["baseline"]["robustness"]["interval"][0] > 0.4
