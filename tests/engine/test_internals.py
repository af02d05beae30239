"""Each private hook of Keras, TensorFlow and JAX does what robot relies on."""

import contextlib
import inspect
import io
import re
import zipfile

import numpy as np
import pytest

from robot import engine
from robot.engine import internals, keras
from robot.engine import keras_internals as hooks
from tests.helpers import ROOT

pytestmark = pytest.mark.core
layers = keras.layers


def nested():
    inner = keras.Sequential([layers.Dense(2, name="deep")], name="inner")
    return keras.Sequential([keras.Input((3,), name="in"), inner, layers.Dropout(0.5, name="last")])


def names(found):
    return [one.name for one in found]


def all_layers():
    return names(hooks.all_layers(nested()))[1:].count("deep") == 1


def direct_layers():
    return names(hooks.direct_layers(nested())) == ["in", "inner", "last"]


def is_stock_layer():
    own = type("Own", (layers.Dense,), {})(1)
    pairs = (layers.Rescaling(1), "preprocessing"), (layers.Dropout(0), "regularization"), (own, "")
    return [hooks.is_stock_layer(*pair) for pair in pairs] == [True, True, False]


def known_shapes():
    (alone := layers.Dense(2))(np.zeros((1, 5)))
    return hooks.known_shapes(nested().layers[-1]) + hooks.known_shapes(alone) == [
        (None, 2),
        (1, 5),
    ]


def input_structure():
    image = keras.Input((3,), name="image")
    return list(hooks.input_structure(keras.Model({"image": image}, image * 2))) == ["image"]


def graph_of():
    return hooks.graph_of(nested()).outputs[0].shape == (None, 2)


def has_graph():
    return hooks.has_graph(hooks.graph_of(nested())) and not hooks.has_graph(layers.Dense(1))


def calls_in_order():
    nodes = hooks.calls_in_order(hooks.graph_of(nested()))
    return names(node.operation for node in nodes) == ["in", "inner", "last"]


def save_to_buffer():
    hooks.save_to_buffer(nested(), buffer := io.BytesIO())
    return "config.json" in zipfile.ZipFile(buffer).namelist()


def operation_classes():
    return {"TrueDivide", "Relu", "Cast"} <= hooks.operation_classes().keys()


def lambda_globals():
    revived = layers.Lambda.from_config(layers.Lambda(lambda x: x).get_config(), safe_mode=False)
    return revived.function.__globals__ is hooks.lambda_globals()


def keras_2_backend():
    return callable(hooks.keras_2_backend().l2_normalize)


def current_scope():
    with keras.StatelessScope() as scope:
        inside = hooks.current_scope()
    return inside is scope and hooks.current_scope() is None


def stored_value():
    variable = keras.Variable(1.0)
    with keras.StatelessScope([(variable, 2.0)]):
        return float(hooks.stored_value(variable)) == 1


def store_value():
    hooks.store_value(variable := keras.Variable(1.0), keras.ops.convert_to_tensor(2.0))
    return float(variable.value) == 2


def undecayed():
    (optimizer := keras.optimizers.SGD()).exclude_from_weight_decay([keras.Variable(1.0)], ["bias"])
    return hooks.undecayed(optimizer) == ("bias", True)


def rate_and_config():
    schedule = type("Own", (keras.optimizers.schedules.LearningRateSchedule,), {})()
    rate, config = hooks.rate_and_config(keras.optimizers.SGD(schedule, momentum=0.5))
    return rate is schedule and config["momentum"] == 0.5 and "learning_rate" not in config


def small_fit(*callbacks, epochs=1):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(0.25), "mse")
    data = np.ones((2, 1), "f"), np.zeros((2, 1), "f")
    return model, lambda: model.fit(*data, 1, epochs, 0, list(callbacks))


def feeding():
    (model, fit), seen = small_fit(), []

    def replace(batch):
        seen.append(model.get_weights()[0].item())
        return batch[0], np.ones((1, 1), "f")

    with hooks.feeding(model, replace, contextlib.nullcontext):
        fit()
    return seen == [0, 0.5] and model.train_function is None


def restored_epoch():
    for epochs in (1, 0):
        backup = keras.callbacks.BackupAndRestore("backup", delete_checkpoint=False)
        model, fit = small_fit(backup, epochs=epochs)
        fit()
    return hooks.restored_epoch(model) == 1


def is_from_applications():
    functions = keras.applications.vgg16.preprocess_input, keras.ops.sin
    return list(map(hooks.is_from_applications, functions)) == [True, False]


def reseed_random_layers():
    dropout, masks = layers.Dropout(0.5), []
    for seed in (0, 0, 1):
        hooks.reseed_random_layers(dropout, np.random.default_rng(seed))
        masks.append(np.asarray(dropout(np.ones(64), training=True)).tolist())
    return masks[0] == masks[1] != masks[2]


def tensorflow_image_operations():
    pytest.importorskip("tensorflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            hooks.tensorflow_image_operations(), "resize", lambda images, *_, **__: -images
        )
        images = keras.ops.ones((1, 2, 2, 1))
        found = layers.Resizing(2, 2)(images), keras.ops.image.resize(images, (2, 2))
    return np.max(found) == -1


def frozen():
    tf = pytest.importorskip("tensorflow")
    weight, held = tf.Variable(2.0), tf.constant(np.arange(500, dtype="f"))
    concrete = tf.function(lambda x: x * weight + held).get_concrete_function(tf.TensorSpec(()))
    graph = internals.frozen(concrete)
    return len(graph.inputs) == 1 and float(graph(tf.constant(3.0))[0][1]) == 7


def call_unchecked():
    if (tf := engine.start()).__name__ != "tensorflow":
        pytest.skip("For TensorFlow.")
    weight = tf.Variable(3.0)
    graph = tf.function(lambda x: {"y": x * weight}, autograph=False)
    concrete = graph.get_concrete_function(tf.TensorSpec(()))
    return float(internals.call_unchecked(concrete, [tf.constant(2.0)])["y"]) == 6


def is_still_traced():
    if (jax := engine.start()).__name__ != "jax":
        pytest.skip("For JAX.")
    seen = []
    jax.eval_shape(lambda x: seen.extend([x, internals.is_still_traced(x)]), 1.0)
    return seen[1] and not internals.is_still_traced(seen[0])


HOOKS = {
    name: module.__name__
    for module in (hooks, internals)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}


@pytest.mark.parametrize("hook", HOOKS)
def test_the_hook_works(hook):
    assert globals()[hook](), f"{HOOKS[hook]}.{hook} no longer does what robot needs."


def test_no_other_module_reaches_into_a_library():
    private = r"keras\.src|tensorflow\.python|jax\._|(?<!self)\._[a-z]\w*|attr\(\w+, \"_[a-z]\w*"
    paths = [path for path in (ROOT / "robot").rglob("*.py") if "internals" not in path.stem]
    source = "\n".join(path.read_text() for path in paths)
    ours = {f".{name}" for name in re.findall(r"def (_\w+)", source)}
    of_named_tuples = {"._replace", "._asdict", "._fields", "._make"}
    assert set(re.findall(private, source)) <= ours | of_named_tuples
