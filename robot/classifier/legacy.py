"""Keras 2 architectures, mended into what Keras 3 can build."""

import copy
from typing import Any

import numpy as np

from robot.classifier.recognise import objects_in
from robot.errors import RobotError

_KERNEL = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
_OBSOLETE = {
    "DepthwiseConv2D": ("groups", *_KERNEL),
    "SeparableConv2D": ("groups", *_KERNEL),
    "Conv2DTranspose": ("groups",),
    "SpatialDropout2D": ("noise_shape",),
    "InputLayer": ("ragged",),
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


def mend(config: Any) -> Any:
    """A copy of an `.h5` file's architecture that holds the same weights in the same order."""
    config = copy.deepcopy(config)
    for entry in objects_in(config):
        kind, options = entry["class_name"], entry.get("config")
        if kind == "Sequential" and isinstance(options, list):
            entry["config"] = {"layers": options}
        elif kind == "Model":
            entry["class_name"] = "Functional"
        elif kind in _OPERATION_LAYERS:
            entry.update(_as_layer(entry))
        elif isinstance(options, dict):
            _mend_options(kind, options)
    return _without_slashes(config, {name for name in _layer_names(config) if "/" in name})


def _mend_options(kind: str, options: dict[str, Any]) -> None:
    for key in _OBSOLETE.get(kind, ()):
        options.pop(key, None)
    if kind in _ONE_AXIS and isinstance(axes := options.get("axis"), list) and len(axes) == 1:
        options["axis"] = axes[0]
    for key, value in options.items():
        if key.endswith("initializer") and isinstance(value, dict):
            value.get("config", {}).pop("dtype", None)
    if isinstance(policy := options.get("dtype"), dict) and policy.get("class_name") == "Policy":
        options["dtype"] = policy["config"]["name"]


def _layer_names(config: Any) -> list[str]:
    options = [entry.get("config") for entry in objects_in(config)]
    return [str(one["name"]) for one in options if isinstance(one, dict) and "name" in one]


def _without_slashes(value: Any, names: set[str]) -> Any:
    """Keras 3 refuses names like DenseNet's `conv1/conv`."""
    if isinstance(value, dict):
        return {key: _without_slashes(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_slashes(item, names) for item in value]
    return value.replace("/", "_") if isinstance(value, str) and value in names else value


def _is_tensor(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)


def _operands(entry: dict[str, Any]) -> tuple[str, list[Any], dict[str, Any]]:
    """An operation's name, its operands in order, and its other arguments."""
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
    """The standard layer for a bare TensorFlow operation, such as those of `preprocess_input`."""
    function, operands, arguments = _operands(entry)
    function = _ALIASES.get(function, function)
    tensors = [[*operand[:3], {}] for operand in operands if _is_tensor(operand)]
    name = entry["config"]["name"]

    def layer(kind: str, **options: Any) -> dict[str, Any]:
        return {"class_name": kind, "config": {"name": name, **options}, "inbound_nodes": [tensors]}

    tensor_first = _is_tensor(operands[0])
    if function in _MERGES and len(tensors) == 2:
        return layer(_MERGES[function])
    if len(tensors) == 1 and (function in _MERGES or (function == "truediv" and tensor_first)):
        constant = np.asarray(operands[1 if tensor_first else 0], float).squeeze()
        if function == "truediv":
            return layer("Rescaling", scale=(1 / constant).tolist())
        if function == "multiply":
            return layer("Rescaling", scale=constant.tolist())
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
    """Without the wrapper that Keras puts around tuples."""
    return value["items"] if isinstance(value, dict) and "items" in value else value


def _reverses_channels(function: str, operands: list[Any], arguments: dict[str, Any]) -> bool:
    """Whether the operation is `x[..., ::-1]`."""
    if function == "stridedslice":
        return operands[1:] == [[0, 0], [0, 0], [1, -1]] and arguments["ellipsis_mask"] == "1"
    slices = _plain(arguments.get("slice_spec")) if function == "getitem" else None
    backwards = {"start": None, "stop": None, "step": -1}
    return slices == [{"class_name": "__ellipsis__"}, backwards]
