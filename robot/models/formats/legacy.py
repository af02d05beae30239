"""Keras 2 architectures, mended into what Keras 3 can build."""

import copy
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.guesses import Doubt
from robot.engine.keras_internals import FUNCTIONAL_MODULE

_DEEPEST = 200
_KERNEL = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
_OBSOLETE = {
    "DepthwiseConv2D": ("groups", *_KERNEL),
    "SeparableConv2D": ("groups", *_KERNEL),
    "Conv2DTranspose": ("groups",),
    "SpatialDropout2D": ("noise_shape", "trainable"),
    "InputLayer": ("ragged",),
    "LSTM": ("time_major",),
    "GRU": ("time_major",),
    "SimpleRNN": ("time_major",),
    "BatchNormalization": ("renorm", "renorm_clipping", "renorm_momentum", "fused"),
}
_ONE_AXIS = ("BatchNormalization", "Softmax")
_MERGES = {"add": "Add", "subtract": "Subtract", "multiply": "Multiply"}
_ACTIVATIONS = ("relu", "relu6", "sigmoid", "tanh", "softmax", "log_softmax", "silu", "elu")
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_ALIASES = {
    "bias_add": "add", "biasadd": "add", "addv2": "add", "sub": "subtract", "mul": "multiply",
    "realdiv": "truediv", "divide": "truediv", "logsoftmax": "log_softmax", "swish": "silu",
}  # fmt: skip


def objects_in(config: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield every serialised object of a configuration, at any depth, parents first."""
    if depth > _DEEPEST:
        raise RobotError(f"The model's description is nested more than {_DEEPEST} levels deep.")
    if isinstance(config, dict):
        if isinstance(config.get("class_name"), str):
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from objects_in(item, depth + 1)


@blame("Its architecture is not one that Keras wrote")
def mend(config: Any, by_keras_2: bool) -> Any:
    """Return a copy of an architecture, with the same weights in the same order."""
    config = copy.deepcopy(config)
    for entry in objects_in(config):
        kind, options = entry["class_name"], entry.get("config")
        if kind == "Sequential":
            entry["config"] = _mend_sequential(entry["config"])
        elif kind in ("Model", "Functional"):
            entry["class_name"] = "Functional"
            _mend_graph(entry["config"])
        elif kind == "RandomCrop" and by_keras_2:
            # At inference Keras 2 resizes, where Keras 3 does nothing.
            entry["class_name"] = "Resizing"
            kept = {key: entry["config"][key] for key in ("name", "height", "width")}
            entry["config"] = {**kept, "crop_to_aspect_ratio": True}
        elif kind == "GetItem":
            _mend_slice(entry)
        elif kind in _OPERATION_LAYERS:
            entry.update(_as_layer(entry))
        elif isinstance(options, dict):
            _mend_options(kind, options)
        if kind in ("Functional", "RandomCrop", *_OPERATION_LAYERS) and "module" in entry:
            home = FUNCTIONAL_MODULE if kind == "Functional" else "keras.layers"
            entry.update(module=home, registered_name=entry["class_name"])
    configs = [entry.get("config") for entry in objects_in(config)]
    names = {str(one["name"]) for one in configs if isinstance(one, dict) and "name" in one}
    return _without_slashes(config, names)


def with_single_outputs(config: Any) -> Any:
    """Unwrap the one output of a model in a Sequential, which Keras 3.4 stores as a list."""
    for entry in objects_in(config):
        for layer in entry["config"]["layers"] if entry["class_name"] == "Sequential" else ():
            ends = layer["config"].get("output_layers")
            if isinstance(ends, list) and len(ends) == 1:
                layer["config"]["output_layers"] = ends[0]
    return config


def changed_meanings(config: Any) -> tuple[str, ...]:
    """Return warnings about a Keras 2 model that Keras 3 computes differently."""
    notes: list[str] = []
    if '"hard_sigmoid"' in json.dumps(config):
        guess = "The model uses hard_sigmoid, and is run in Keras 3, where its slope is 1/6"
        remedy = (
            "For Keras 3, save it again as a .keras file; for Keras 2, rebuild it with "
            "--model module:function"
        )
        notes.append(Doubt.of("the version of Keras", guess, "In Keras 2 it is 1/5", remedy))
    if any(entry["class_name"] == "RandomCrop" for entry in objects_in(config)):
        notes.append("RandomCrop was replaced by the resizing that Keras 2 does at inference.")
    return tuple(notes)


def _mend_sequential(options: Any) -> dict[str, Any]:
    """Add the name and the input layer that Keras before 2.2.3 leaves out of a Sequential."""
    mended: dict[str, Any] = (
        {"name": "sequential", "layers": options} if isinstance(options, list) else options
    )
    layers = mended["layers"]
    shapes = (one["config"].get("batch_input_shape") for one in objects_in(layers[:1]))
    shape = next(filter(None, shapes), None)
    if shape and layers[0]["class_name"] != "InputLayer":
        layers.insert(0, {"class_name": "InputLayer", "config": {"batch_input_shape": shape}})
    return mended


def _mend_graph(options: dict[str, Any]) -> None:
    nested = {
        entry["name"]: entry
        for entry in options["layers"]
        if entry["class_name"] in ("Sequential", "Model", "Functional")
    }
    links = list(_links([entry.get("inbound_nodes") for entry in options["layers"]]))
    ends = list(_links(options["output_layers"]))
    # Keras 2 counted a nested model's own input as its first call; Keras 3 does so only for a
    # functional model that gives the output.
    for name, entry in nested.items():
        calls = [link for link in links + ends if link[0] == name]
        is_keras_2 = all(isinstance(node, list) for node in entry["inbound_nodes"])
        if is_keras_2 and all(link[1] for link in calls):
            for link in links + (ends if entry["class_name"] == "Sequential" else []):
                link[1] -= link[0] == name
    for key in ("input_layers", "output_layers"):
        # A list of one would make the model take or return a list.
        if isinstance(options[key], list) and len(options[key]) == 1:
            options[key] = options[key][0]


def _links(value: Any) -> Iterator[list[Any]]:
    """Yield every reference to a layer's output, as [name, call, output, ...]."""
    if _is_tensor(value):
        yield value
        value = value[3:]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if not (isinstance(item, dict) and "keras_history" in item):
                yield from _links(item)


def _mend_slice(entry: dict[str, Any]) -> None:
    """Replace the `x[..., ::-1]` of `preprocess_input`, which Keras 3 cannot load, by a Flip."""
    arguments = entry["inbound_nodes"][0]["args"]
    key = [one["config"] for one in objects_in(arguments[1:])]
    if key == [{}, {"start": None, "stop": None, "step": -1}]:
        entry.update(class_name="Flip", config={"name": entry["name"], "axis": -1})
        del arguments[1:]


def _mend_options(kind: str, options: dict[str, Any]) -> None:
    if kind.startswith("Random"):
        options.pop("rng_type", None)
    if kind != "InputLayer":
        options.pop("batch_input_shape", None)
    for key in _OBSOLETE.get(kind, ()):
        options.pop(key, None)
    if kind in _ONE_AXIS and isinstance(axes := options.get("axis"), list) and len(axes) == 1:
        options["axis"] = axes[0]
    for key, value in options.items():
        if key.endswith("initializer") and isinstance(value, dict):
            value.get("config", {}).pop("dtype", None)
    if isinstance(policy := options.get("dtype"), dict) and policy.get("class_name") == "Policy":
        options["dtype"] = policy["config"]["name"]


def _without_slashes(value: Any, names: set[str]) -> Any:
    """Replace the slash in names like DenseNet's `conv1/conv`, which Keras 3 refuses."""
    if isinstance(value, dict):
        return {key: _without_slashes(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_slashes(item, names) for item in value]
    return value.replace("/", "_") if isinstance(value, str) and value in names else value


def _is_tensor(value: Any) -> bool:
    is_link = isinstance(value, list) and len(value) in (3, 4)
    return is_link and isinstance(value[0], str) and isinstance(value[1], int)


def _operands(entry: dict[str, Any]) -> tuple[str, list[Any], dict[str, Any]]:
    """Return an operation's name, its operands in order, and its other arguments."""
    options, node = entry["config"], entry["inbound_nodes"][0]
    if entry["class_name"] == "TensorFlowOpLayer":
        operands = list(node)
        for place, constant in sorted(options["constants"].items()):
            operands.insert(int(place), constant)
        masks = {key: value.get("i") for key, value in options["node_def"]["attr"].items()}
        return options["node_def"]["op"].lower(), operands, masks
    tensors: list[Any] = [node] if _is_tensor(node) else node
    arguments = {key: value for key, value in tensors[0][3].items() if value is not None}
    arguments.pop("name", None)
    operands = [one[2] if one[0] == "_CONSTANT_VALUE" else one for one in tensors]
    operands += [arguments.pop(key) for key in ("y", "bias") if key in arguments]
    return options["function"].rpartition(".")[2], operands, arguments


def _as_layer(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the layer for a bare TensorFlow operation, such as those of `preprocess_input`."""
    function, operands, arguments = _operands(entry)
    function = _ALIASES.get(function, function)
    tensors: list[Any] = [[*operand[:3], {}] for operand in operands if _is_tensor(operand)]
    name = entry["config"]["name"]

    def layer(kind: str, **options: Any) -> dict[str, Any]:
        return {"class_name": kind, "config": {"name": name, **options}, "inbound_nodes": [tensors]}

    tensor_first = _is_tensor(operands[0])
    if function in _MERGES and len(tensors) == 2:
        return layer(_MERGES[function])
    if len(tensors) == 1 and (function in _MERGES or (function == "truediv" and tensor_first)):
        constant = np.asarray(operands[1 if tensor_first else 0], float).squeeze()
        if function == "truediv":
            return layer("Rescaling", scale=(1 / constant).tolist(), offset=0.0)
        if function == "multiply":
            return layer("Rescaling", scale=constant.tolist(), offset=0.0)
        sign = -1.0 if function == "subtract" else 1.0
        scale, offset = (1.0, sign * constant) if tensor_first else (sign, constant)
        return layer("Rescaling", scale=scale, offset=offset.tolist())
    if function in _ACTIVATIONS and arguments.get("axis", -1) == -1:
        return layer("Activation", activation=function)
    if function == "concat":
        return layer("Concatenate", axis=arguments["axis"])
    if function == "reduce_mean" and _plain(arguments.get("axis")) == [1, 2]:
        return layer("GlobalAveragePooling2D", keepdims=arguments.get("keepdims", False))
    if function == "reshape" and (shape := _plain(arguments.get("shape"))) and shape[0] == -1:
        return layer("Reshape", target_shape=shape[1:])
    if function == "cast" and arguments.get("dtype") == "float32":
        return layer("Activation", activation="linear", dtype="float32")
    if _reverses_channels(function, operands, arguments):
        return layer("Flip", axis=-1)
    raise RobotError(
        f"The layer '{name}' is a bare TensorFlow operation ({function}), which Keras 3 cannot "
        "load. Build the model in a function, with keras.ops in its place, and pass "
        "--model module:function --weights FILE."
    )


def _plain(value: Any) -> Any:
    """Remove the wrapper that Keras puts around tuples."""
    return value["items"] if isinstance(value, dict) and "items" in value else value


def _reverses_channels(function: str, operands: list[Any], arguments: dict[str, Any]) -> bool:
    """Return whether the operation is `x[..., ::-1]`."""
    if function == "stridedslice":
        return operands[1:] == [[0, 0], [0, 0], [1, -1]] and arguments["ellipsis_mask"] == "1"
    slices = _plain(arguments.get("slice_spec")) if function == "getitem" else None
    backwards = {"start": None, "stop": None, "step": -1}
    return slices == [{"class_name": "__ellipsis__"}, backwards]
