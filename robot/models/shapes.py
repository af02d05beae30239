"""The shape of image that a model takes."""

from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.data.dataset import Resizing
from robot.engine.keras_internals import all_layers
from robot.models import hub
from robot.models.inputs import Layout

_CHANNEL_COUNTS = (1, 3, 4)


class InputShape(NamedTuple):
    """`None` where the model leaves the choice to the data."""

    layout: Layout = "channels last"
    size: tuple[int, int] | None = None
    channels: int | None = None
    flat: int | None = None
    outputs: int | None = None
    """The classes that it tells apart."""
    resizing: Resizing | None = None
    """Of its preprocessor, which takes any size."""


def input_shape(model: Any) -> InputShape:
    shape = _image_shape(model)._replace(outputs=_output_count(model))
    if not (size := hub.size_after_preprocessing(model)):
        return shape
    rule = repr({**hub.resizing_options(model), "size": size})
    return shape._replace(size=None, resizing=Resizing(size, hub.resizer(model), rule))


def _image_shape(model: Any) -> InputShape:
    shape = _declared_shape(model)
    if shape is None:
        return InputShape()
    sides = shape[1:]
    if len(sides) == 1:
        return InputShape("flat", flat=sides[0])
    if len(sides) == 2:
        return InputShape("no channel axis", _size(*sides), 1)
    if len(sides) != 3:
        raise RobotError(f"The model takes inputs of shape {shape}, which are not 2D images.")
    formats = [layer.data_format for layer in all_layers(model) if hasattr(layer, "data_format")]
    if sides[2] not in _CHANNEL_COUNTS and (
        sides[0] in _CHANNEL_COUNTS or formats[:1] == ["channels_first"]
    ):
        return InputShape("channels first", _size(*sides[1:]), sides[0])
    return InputShape("channels last", _size(*sides[:2]), sides[2])


def _output_count(model: Any) -> int | None:
    sizes = [size for output in getattr(model, "outputs", None) or () for size in output.shape[1:]]
    return int(max(2, *sizes)) if sizes and all(sizes) else None


def _size(height: int | None, width: int | None) -> tuple[int, int] | None:
    return (height, width) if height and width else None


def _declared_shape(model: Any) -> tuple[Any, ...] | None:
    inputs, outputs = getattr(model, "inputs", None), getattr(model, "outputs", None)
    for kind, tensors in (("inputs", inputs), ("outputs", outputs)):
        if tensors and len(tensors) > 1:
            raise RobotError(
                f"The model has several {kind} ({len(tensors)}); robot needs one image in and one "
                "set of class scores out. Wrap it in a keras.Model that has just those."
            )
    if inputs:
        if "float" not in str(inputs[0].dtype):
            raise RobotError(
                f"The model takes {inputs[0].dtype} inputs, which have no gradient. Rebuild it "
                "with keras.Input(..., dtype='float32'); its weights stay valid."
            )
        return tuple(inputs[0].shape)
    # A subclassed model declares nothing, but remembers the shape that built it.
    shape: Any = (model.get_build_config() or {}).get("input_shape")
    is_one_shape = isinstance(shape, tuple | list) and all(isinstance(s, int | None) for s in shape)
    return tuple(shape) if is_one_shape else None
