"""A proof is about what `model.predict` computes: it holds there, or the model is refused."""

import functools

import numpy as np
import pytest

from robot import RobotError
from robot.bounds import propagation, rounding
from robot.bounds.network import network_of
from robot.bounds.operations import Box
from robot.bounds.prover import LEAST_MARGIN, Prover
from robot.engine import keras, ops
from robot.threats.balls import Ball
from tests.helpers import rng, wrap

layers = keras.layers
SHAPE = (8, 8, 3)
BALL = Ball("linf", 1 / 16)
NOISE = iter(rng().random(100).tolist())


def rounded(x):
    return x + ops.stop_gradient(ops.round(16 * x) / 16 - x)


def mean(images):
    return layers.GlobalAveragePooling2D()(images)


def own(call, base=layers.Layer, name="odd", **options):
    """A layer of the user's, with this `call`."""
    return type("Own", (base,), {"call": call})(name=name, **options)


def rounds_in_training():
    return own(lambda self, x, training=True: rounded(x) if training else x)


def rounds_at_inference():
    return own(lambda self, x, training=None: rounded(x) if training is False else x)


def holding(inner, **options):
    return own(lambda self, x: inner(x, **options), name="outer")


def after(first, second):
    """Keras passes the mode of a layer on to the next, even if its result is dropped."""
    return own(lambda self, x: (first(x), second(x))[1], name="outer")


def patched(layer, **methods):
    vars(layer).update(methods)
    return layer


def nested(inner, dtype="float32"):
    images = keras.Input(SHAPE, dtype=dtype)
    return keras.Model(images, inner(images), name="nested")


def by_red(difference, weight=16, shape=SHAPE, kind=keras.Model):
    """Red decides the class, beside a `difference` in blue that is zero on paper."""
    pixels, head = keras.Input(shape), layers.Dense(2)
    model = kind(pixels, head(layers.Concatenate()([mean(pixels), difference(pixels)])))
    head.set_weights([np.outer([10, 0, 0, 0, 0, 10 * weight], [0, 1]), np.array([0, -5])])
    return model


def around(step):
    return by_red(lambda x: mean(step(x) - x))


def red_images(shape=SHAPE):
    images = np.zeros((2, *shape), np.float32)
    images[..., 0] = np.array([0.18, 0.8])[:, None, None]
    return images, np.array([0, 1])


def proved_margins(model, images, labels, threat):
    """The best bound of each method, for each image."""
    prover = Prover(wrap(model), images.shape[1:])
    relaxations = [prover.by_crown(*pair, threat) for pair in zip(images, labels, strict=True)]
    by_crown = [max(one.margin, prover.by_slopes(one)) for one in relaxations]
    return np.maximum(prover.by_intervals(images, labels, threat), by_crown)


def least_in_predict(model, points, label):
    logits = model.predict(points, batch_size=len(points), verbose=0).astype(float)
    return (logits[:, [label]] - np.delete(logits, label, axis=1)).min()


@pytest.mark.parametrize(
    "method", ["predict_step", "predict", "make_predict_function", "stateless_call", "__call__"]
)
@pytest.mark.parametrize("is_on_the_class", [True, False])
def test_a_model_with_its_own_way_to_predict_is_refused(method, is_on_the_class):
    @functools.wraps(usual := getattr(keras.Model, method))
    def replacement(self, *arguments, **options):
        return usual(self, *arguments, **options)

    kind = type("Cautious", (keras.Model,), {method: replacement} if is_on_the_class else {})
    model = by_red(mean, 0, kind=kind)
    if not is_on_the_class:
        patched(model, **{method: functools.partial(replacement, model)})
    with pytest.raises(RobotError, match=f"Cautious.* its own {method}"):
        Prover(wrap(model), SHAPE)


HIDDEN = {
    "forced_mode": (lambda: holding(rounds_in_training(), training=True), "training mode"),
    "forced_deep": (
        lambda: nested(holding(keras.Sequential([rounds_in_training()]), training=True)),
        "training mode",
    ),
    "forced_batchnorm": (
        lambda: holding(layers.BatchNormalization(name="odd"), training=True),
        "training mode",
    ),
    "leaked_mode": (
        lambda: after(functools.partial(layers.Dropout(0.5), training=None), rounds_in_training()),
        "training mode",
    ),
    "inference_path": (rounds_at_inference, "no rule"),
    "inference_path_deep": (lambda: holding(nested(rounds_at_inference())), "no rule"),
    "unset_mode": (
        lambda: holding(
            own(lambda self, x, training=False: rounded(x) if training is None else x),
            training=None,
        ),
        "no rule",
    ),
    "float16": (lambda: own(lambda self, x: x + 64 - 64, dtype="float16"), "float16"),
    "mixed_deep": (lambda: holding(own(lambda self, x: x * 1, dtype="mixed_bfloat16")), "bfloat16"),
    "float16_input": (lambda: nested(layers.Rescaling(1.0), "float16"), "float16"),
    "stock_subclass": (lambda: own(lambda self, x: rounded(x), layers.ReLU), "no rule"),
    "patched_call": (lambda: patched(layers.Identity(name="odd"), call=rounded), "its own call"),
    "own_dunder_call": (
        lambda: type(
            "Own",
            (layers.Identity,),
            {"__call__": lambda self, x, **_: layers.Layer.__call__(self, x)},
        )(name="odd"),
        "its own __call__",
    ),
    "faint_noise": (lambda: own(lambda self, x: x + 1e-7 * next(NOISE)), "random"),
}


@pytest.mark.core
@pytest.mark.parametrize("case", HIDDEN)
def test_what_the_graph_hides_is_refused_by_name(case):
    make, reason = HIDDEN[case]
    model = around(make())
    before = model.get_weights()
    with pytest.raises(RobotError, match=f"'(odd|nested|outer)'.*{reason}"):
        Prover(wrap(model), SHAPE)
    assert all(map(np.array_equal, before, model.get_weights()))


@pytest.mark.usefixtures("eagerly")
def test_a_default_of_training_counts_only_where_predict_leaves_it():
    """Keras passes `training=False` to a model only if its `call` takes that."""
    inner = around(rounds_in_training())
    assert np.all(proved_margins(inner, *red_images(), BALL) > 2)
    with pytest.raises(RobotError, match=r"'odd'.*training mode"):
        Prover(wrap(own(lambda self, x: inner(x), keras.Model, "outer")), SHAPE)


def test_a_model_that_takes_bytes_is_refused():
    with pytest.raises(RobotError, match="takes uint8 values, and a proof assumes float32"):
        Prover(wrap(nested(lambda x: layers.Dense(2)(mean(x / 255)), "uint8")), SHAPE)


def test_a_layer_that_treats_symbolic_tensors_apart_is_tried_on_noise():
    sly = own(lambda self, x: x if isinstance(x, keras.KerasTensor) else rounded(x))
    with pytest.raises(RobotError, match="other answers"):
        Prover(wrap(around(sly)), SHAPE)


def test_products_in_fewer_bits_are_refused(monkeypatch):
    monkeypatch.setattr(keras.ops, "matmul", lambda a, b: np.float32(np.float16(a) @ b))
    with pytest.raises(RobotError, match="TensorFloat-32"):
        rounding.check_full_precision()


@pytest.mark.usefixtures("eagerly")
def test_a_long_sum_that_cancels_proves_nothing_that_predict_gets_wrong():
    shape = (256, 256, 3)
    model = by_red(lambda x: mean(x) - mean(layers.AveragePooling2D(16)(x)), 2**14, shape)
    images, labels = red_images(shape)
    bounds = Prover(wrap(model), shape).by_crown(images[0], 0, BALL).margin
    points = np.repeat(images[:1], 46, axis=0)
    points[..., 2] = np.linspace(0, 1 / 16, 46)[:, None, None]
    assert bounds <= least_in_predict(model, points, labels[0])
    assert bounds < 0


def constant(value):
    return {"kernel_initializer": keras.initializers.Constant(value), "use_bias": False}


SUMS = {
    "dense": lambda x: layers.Dense(1, **constant(2.0**-14))(layers.Flatten()(x)),
    "convolution": layers.Conv2D(1, 128, **constant(2.0**-14)),
    "pooling": layers.AveragePooling2D(128),
    "global_pooling": mean,
    "mean": lambda x: ops.mean(x, (1, 2)),
    "sum": lambda x: ops.sum(x, (1, 2)) * 2.0**-14,
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.usefixtures("eagerly")
def test_the_box_of_a_long_sum_holds_its_value_in_any_order(name):
    """Each is the mean of 2^14 pixels. Added from the first, every later one is rounded away."""
    shape = (128, 128, 1)
    image = np.full(shape, 0.9 * 2.0**-24, np.float32)
    image[0, 0] = 1
    pixels = keras.Input(shape)
    prover = Prover(wrap(keras.Model(pixels, layers.Flatten()(SUMS[name](pixels)))), shape)
    box = prover.by_crown(image, 1, Ball("linf", 0.0)).boxes[-1]
    in_order = np.cumsum(image, dtype=np.float32)[-1] / 2**14
    assert np.asarray(box.lower)[0, 1] < in_order * (1 - 0.9 * 2.0**-10)


@pytest.mark.parametrize("scale", [1.0, rounding.SHUT * 2**24])
def test_a_sum_allows_for_its_live_terms_and_for_those_that_count_as_shut_off(scale):
    """Added from the first, 2^12 terms are rounded away. The three times as many zeros are free."""
    values = np.zeros((2, 2**14), np.float32)
    values[:, : 2**12], values[:, 0] = 0.9 * 2.0**-24 * scale, scale
    model = keras.Sequential([keras.Input((1, 2**14, 1)), layers.Flatten()])
    model.add(layers.Dense(1, **constant(1.0)))
    dense = network_of(wrap(model), (1, 2**14, 1)).nodes[-2].operation
    slack = np.asarray(dense.interval([Box(*ops.array([values, values]))], rounds=True).slack)
    error = values[0].sum(dtype=float) - np.cumsum(values[0], dtype=np.float32)[-1]
    assert error < slack[0, 0]
    assert scale < 1 or slack[0, 0] < 1.5 * error


def test_the_backward_pass_allows_for_its_own_long_sums():
    """One pixel feeds 2^14 units, so only the transposed layer has a long sum."""
    pixels = keras.Input((1, 1, 1))
    model = keras.Model(pixels, layers.Dense(2**14, **constant(1.0))(layers.Flatten()(pixels)))
    network, image = network_of(wrap(model), (1, 1, 1)), ops.ones((1, 1, 1, 1))
    task = network, image, Ball("linf", 0.0)
    coefficients = ops.ones((1, 1, 2**14))
    bound = propagation.carry(
        network, propagation.intervals(*task), *task[1:], [(network.logits, coefficients)]
    )[0]
    assert 1 - 2.0**-8 < float(bound[0, 0]) / 2**14 < 1 - 2.0**-10


@pytest.mark.usefixtures("eagerly")
def test_batchnorm_whose_mean_cancels_its_offset_keeps_their_rounding():
    """(x - 2^20) + 2^20 moves x by up to 1/32, though the folded shift is zero."""
    norm = layers.BatchNormalization(epsilon=0.0)
    model = around(norm)
    norm.set_weights([np.full(3, value) for value in (1.0, 2.0**20, 2.0**20, 1.0)])
    images, labels = red_images()
    assert np.all(proved_margins(model, images, labels, BALL) < 0)


@pytest.mark.usefixtures("eagerly")
def test_an_overflow_is_not_hidden_by_a_sigmoid():
    """inf - inf is NaN in the model, which no sigmoid brings back to 0..1."""

    def difference(x):
        huge = layers.Rescaling(1e30)(layers.Rescaling(1e30)(mean(x)))
        return ops.sigmoid(huge - huge)

    images, labels = red_images()
    assert np.all(proved_margins(by_red(difference, 0.01), images, labels, BALL) < 0)


def odd_step(random):
    """Of images to images of the same shape. Some can be followed, and some cannot."""
    offset, side = 2.0 ** int(random.integers(4, 19)), int(random.choice([2, 4, 8]))
    name = f"odd_{random.integers(10**9)}"
    plain = [
        lambda: layers.Conv2D(3, side, padding="same", activation=random.choice(["relu", "gelu"])),
        lambda: layers.AveragePooling2D(side, 1, "same"),
        lambda: layers.MaxPooling2D(2, 1, "same"),
        lambda: keras.Sequential([layers.Resizing(side + 3, 5), layers.Resizing(8, 8)]),
        lambda: keras.Sequential([layers.Rescaling(1, offset), layers.Rescaling(1, -offset)]),
        lambda: own(lambda self, x: ops.tanh(x) + x - ops.mean(x, (1, 2), True), name=name),
        lambda: own(lambda self, x, training=None: x + (training is None) / 4096, name=name),
        lambda: own(lambda self, x, training=True: x - (training is False) / 4096, name=name),
        lambda: own(lambda self, x: x * 1, name=name, dtype=random.choice(["float32", "float16"])),
        lambda: layers.Dropout(0.01),
    ]
    inner, mode = (
        random.choice(plain)(),
        random.choice([{}, {}, {"training": None}, {"training": True}]),
    )
    return (
        own(lambda self, x: inner(x, **mode), name=f"around_{name}")
        if random.random() < 0.5
        else inner
    )


def odd_model(random):
    pixels = x = keras.Input(SHAPE)
    for _ in range(2):
        x = odd_step(random)(x)
    model = keras.Model(pixels, layers.Dense(3)(layers.Flatten()(x)))
    model.set_weights([random.normal(0, 0.2, weight.shape) for weight in model.weights])
    return model


@pytest.mark.parametrize("first_seed", [0, 6])
def test_no_point_of_a_random_odd_model_falls_below_its_bound_in_predict(first_seed, request):
    if first_seed:  # The other half of the models is bounded by compiled kernels.
        request.getfixturevalue("eagerly")
    proofs = 0
    for random in map(rng, range(first_seed, first_seed + 6)):
        model, image = odd_model(random), random.random((1, *SHAPE), np.float32)
        threat = Ball(random.choice(["linf", "l2"]).item(), float(random.choice([1e-6, 2e-3])))
        label = model.predict(image, verbose=0).argmax(1)
        try:
            [bound] = proved_margins(model, image, label, threat)
        except RobotError:
            continue
        # The attack asks only `predict`: random directions, and the steepest against each rival.
        steps = np.eye(image.size, dtype=np.float32).reshape(-1, *SHAPE) / 64
        slopes = model.predict(image + steps, verbose=0) - model.predict(image - steps, verbose=0)
        steepest = (slopes - slopes[:, label]).T.reshape(-1, *SHAPE)
        ways = np.concatenate([steepest, random.normal(size=(61, *SHAPE))], dtype=np.float32)
        points = threat.apply(np.asarray(threat.direction(ways)), np.repeat(image, 64, axis=0))
        assert bound <= least_in_predict(model, np.asarray(points), label[0])
        proofs += bound > LEAST_MARGIN
    assert proofs >= 2
