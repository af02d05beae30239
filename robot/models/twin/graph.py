"""Walk an ONNX graph: fold whatever does not depend on the image, and apply a rule to the rest."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from robot.base.errors import brief
from robot.base.records import Array
from robot.models.twin import layers, quantised, tensors
from robot.models.twin.values import Build, Value

RULES = tensors.RULES | layers.RULES | quantised.RULES
_DOMAINS = ("", "ai.onnx", "com.microsoft")
_KEEP_THE_ORDER = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand")
_ENDINGS = (
    *_KEEP_THE_ORDER, "QuantizeLinear", "DequantizeLinear", "Softmax", "QLinearSoftmax",
    "LogSoftmax", "Sigmoid", "QLinearSigmoid",
)  # fmt: skip


class NoTwinError(Exception):
    """The file's graph cannot stand in for it. The message is a clause that says why."""


def walk(
    proto: Any, inputs: Mapping[str, Any], outputs: list[str], build: Build, keeps_logits: bool
) -> list[Any]:
    """Return the named outputs. Raises `NoTwinError`, which names each operator without a rule."""
    from onnx import inliner, numpy_helper

    proto = inliner.inline_local_functions(proto) if proto.functions else proto
    nodes, ending = _needed(proto.graph.node, outputs)
    uses = Counter(name for node in nodes for name in _values_read_by(node))
    known = {one.name: numpy_helper.to_array(one).copy() for one in proto.graph.initializer}
    build.stored = {n: one for n, one in known.items() if uses[n] == 1 and one.dtype == np.float32}
    known |= {"": None, **inputs}
    opsets, usual = {one.domain: one.version for one in proto.opset_import}, build.quantising
    rules = RULES | (tensors.BEFORE_OPSET_13 if opsets.get("", 13) < 13 else {})
    _check_rules(nodes, set(inputs))
    for node in nodes:
        build.name = node.name or node.output[0]
        build.quantising = "skip" if keeps_logits and node.output[0] in ending else usual
        build.is_exact &= node.op_type not in quantised.RULES
        try:
            given = [known[name] for name in node.input]
            is_varying = any(isinstance(known[name], Value) for name in _values_read_by(node))
            if is_varying or node.op_type == "DequantizeLinear":
                found = _by_rule(rules[node.op_type], node, given)
            else:
                found = _folded(node, given, opsets)
            if any(uses[name] or name in outputs for name in node.output[len(found) :] if name):
                raise NotImplementedError("its further outputs are used")
        except Exception as error:
            place = f"the {node.op_type} '{build.name:.60}'"
            raise NoTwinError(f"the rule for {place} does not fit ({brief(error, 80)})") from error
        for name, one in zip(node.output, found, strict=False):
            # Two layers could not both write their weights back through one view.
            known[name] = one.copy() if uses[name] > 1 and isinstance(one, np.ndarray) else one
    return [known[name] for name in outputs]


def _values_read_by(node: Any) -> list[str]:
    """Return a node's inputs, except those of which it reads only the shape or the type."""
    return list(node.input[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)])


def _needed(nodes: Any, outputs: list[str]) -> tuple[list[Any], set[str]]:
    """Return the nodes behind the outputs, and the tensors from the logits on."""
    needed, wanted, ending = [], set(outputs), set(outputs)
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            needed.append(node)
            wanted.update(filter(None, node.input))
            if node.op_type in _ENDINGS and node.output[0] in ending:
                ending.add(node.input[0])
    return needed[::-1], ending


def _check_rules(nodes: list[Any], varying: set[str]) -> None:
    lacking: dict[str, None] = {}
    for node in nodes:
        has_graph = any(one.HasField("g") for one in node.attribute)  # It may read any tensor.
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        if has_graph or is_random or varying.intersection(_values_read_by(node)):
            varying.update(filter(None, node.output))
            if node.op_type not in RULES or node.domain not in _DOMAINS:
                lacking[node.op_type.removeprefix("TFL_")] = None
    if lacking:
        raise NoTwinError(f"robot has no rule for {', '.join(lacking)}")


def _by_rule(rule: Any, node: Any, given: list[Any]) -> list[Any]:
    from onnx import helper

    options = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    options = {name: v.decode() if isinstance(v, bytes) else v for name, v in options.items()}
    if node.op_type == "Split":
        options["num_outputs"] = len(node.output)
    found = rule(*given, **options)
    return found if isinstance(found, list) else [found]


def _folded(node: Any, given: list[Any], opsets: dict[str, int]) -> list[Array]:
    """Compute a constant node. What it only rearranges stays a view, so that it can be trained."""
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    given = [np.broadcast_to(np.float32(0), v.shape) if isinstance(v, Value) else v for v in given]
    feeds = {name: one for name, one in zip(node.input, given, strict=True) if name}
    ends = (map(helper.make_empty_tensor_value_info, names) for names in (feeds, node.output))
    graph = helper.make_graph([node], "constant", *map(list, ends))
    first, *more = map(np.asarray, ReferenceEvaluator(graph, opsets).run(None, feeds))
    keeps_order = node.op_type in _KEEP_THE_ORDER
    if keeps_order and (first.size, first.dtype) == (given[0].size, given[0].dtype):
        return [given[0].reshape(first.shape)]
    return [first, *more]
