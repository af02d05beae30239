"""Every export gives `predict`'s answers, or is refused before the work ."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import robot
from robot.engine import keras, ops
from robot.models import converting
from robot.models.converting import export_file
from robot.models.formats.onnx import OnnxFile
from robot.models.notes import notes_of
from tests.helpers import QUICK, SHAPE, blobs, fragile_model, linear, rng, wrap

tf = pytest.importorskip("tensorflow")  # The run on JAX has none.
layers = keras.layers
IMAGES = rng().random((8, 8, 8, 4), np.float32)


def network(*first):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((8, 8, 4)), *first, layers.Flatten(), layers.Dense(3)])


def test_a_saved_model_is_in_inference_mode_and_keeps_the_names_and_the_notes():
    photo = keras.Input((None, None, 4), name="photo")
    scores = layers.Dense(3)(layers.RandomFlip()(photo)[:, 0, 0])
    classifier = wrap(model := keras.Model({"photo": photo}, {"scores": scores}))
    export_file(classifier, "savedmodel", Path("staged/export"), IMAGES)
    loaded, smaller = tf.saved_model.load("staged/export"), IMAGES[:, :5]
    expected = model.predict_on_batch({"photo": smaller})["scores"]
    served = loaded.signatures["serving_default"](photo=smaller), loaded.serve({"photo": smaller})
    for found in served:
        np.testing.assert_allclose(found["scores"], expected, atol=1e-5)
    notes = {path.name: path.read_text() for path in Path("staged/export/assets.extra").iterdir()}
    assert notes == notes_of(classifier)
    assert json.loads(notes["robot.json"])["high"] == 1
    assert not list(Path("staged").rglob(".*"))


AWKWARD = {
    "normalisation": lambda: layers.Normalization(mean=[0.5] * 4, variance=[0.1, 0.2, 0.3, 0.4]),
    "groups": lambda: layers.Conv2D(4, 3, groups=2),
    "gelu": lambda: layers.Activation("gelu"),
    "expm1 and log1p": lambda: layers.Lambda(lambda x: ops.log1p(x) + ops.expm1(x)),
    "antialiasing": lambda: layers.Resizing(5, 6, "bicubic", antialias=True),
    "bfloat16": lambda: layers.Conv2D(4, 3, dtype="mixed_bfloat16"),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_layers_that_tf2onnx_does_not_convert_by_itself(name):
    export_file(wrap(model := network(AWKWARD[name]())), "onnx", Path("m.onnx"), IMAGES[:2])
    [found] = onnxruntime.InferenceSession("m.onnx").run(["Identity:0"], {"images": IMAGES})
    slack = 0.03 if name == "bfloat16" else 1e-4
    np.testing.assert_allclose(found, model.predict_on_batch(IMAGES), atol=slack)


@pytest.mark.parametrize(("kind", "dtype"), [("tflite", np.float32), ("tflite-int8", np.int8)])
def test_a_tflite_file_has_a_signature(kind, dtype):
    model = network(layers.Conv2D(2, 3, activation="silu"))  # SiLU has a custom gradient.
    export_file(wrap(model), kind, Path("m.tflite"), IMAGES)
    run = Interpreter("m.tflite").get_signature_runner("serving_default")
    assert run(images=IMAGES[:1].astype(dtype))["output_0"].shape == (1, 3)


@pytest.mark.parametrize("kind", ["savedmodel", *converting.FILES])
def test_an_export_with_other_answers_is_refused(kind, monkeypatch):
    known, usual = linear(4), converting.call_model
    monkeypatch.setattr(converting, "call_model", lambda *given, **named: -usual(*given, **named))
    with pytest.raises(robot.RobotError, match=f"The {kind} export does not answer as"):
        export_file(known.classifier, kind, Path("staged/export"), known.images)


def test_a_loop_is_refused_for_int8():
    model = network(layers.Reshape((8, 32)), layers.SimpleRNN(2))
    with pytest.raises(robot.RobotError, match="unroll=True"):
        export_file(wrap(model), "tflite-int8", Path("m.tflite"), IMAGES)


def test_a_saved_model_that_cannot_be_written_is_known_before_training(monkeypatch):
    def refuse(*_, **__):
        raise TypeError("it holds an untracked resource")

    monkeypatch.setattr("robot.engine.tensorflow_conversion.served", refuse)
    with pytest.raises(robot.RobotError, match="untracked resource"):
        robot.harden(
            fragile_model(), blobs(), eps=0.1, input_range=(0, 1), export=True, out="run", **QUICK
        )
    assert not Path("run/checkpoint.npz").exists()


@pytest.mark.parametrize("place", ["constant", "branch", "function", "sparse"])
def test_an_onnx_hash_covers_external_data_wherever_it_is_named(place):
    weights = numpy_helper.from_array(np.ones(36, np.float32), "w")
    onnx.external_data_helper.set_external_data(weights, "weights.bin")
    weights.ClearField("raw_data")
    constant, more, functions = helper.make_node("Constant", [], ["w"], value=weights), {}, []
    sets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    nodes = [constant]
    if place == "branch":
        result = helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [36])
        branch = helper.make_graph([], "branch", [], [result], [weights])
        more = {"initializer": [numpy_helper.from_array(np.array(True), "yes")]}
        nodes = [helper.make_node("If", ["yes"], ["v"], then_branch=branch, else_branch=branch)]
    elif place == "function":
        functions = [helper.make_function("own", "Weights", [], ["w"], [constant], sets[:1])]
        nodes = [helper.make_node("Weights", [], ["w"], domain="own")]
    elif place == "sparse":
        indices = numpy_helper.from_array(np.arange(36), "indices")
        nodes, more = (
            [],
            {"sparse_initializer": [helper.make_sparse_tensor(weights, indices, [36])]},
        )
    nodes += [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Mul", ["flat", "v" if place == "branch" else "w"], ["y"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", (1, *SHAPE)), ("y", (1, 36)))
    ]
    graph = helper.make_graph(nodes, "scaling", *ends, **more)
    model = helper.make_model(graph, opset_imports=sets, functions=functions, ir_version=9)
    Path("m.onnx").write_bytes(model.SerializeToString())
    hashes = set()
    for value in (1, 2):
        np.full(36, value, np.float32).tofile("weights.bin")
        file = OnnxFile(Path("m.onnx"))
        assert file(np.ones((1, *SHAPE))).max() == value
        hashes.add(tuple(file.provenance()[key] for key in ("file_sha256", "weights_sha256")))
    assert [len(set(both)) for both in zip(*hashes, strict=True)] == [2, 2]
