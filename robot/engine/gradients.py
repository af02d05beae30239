"""Gradients inside a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from robot.base.records import Tensor
from robot.engine.kernels import counted
from robot.engine.startup import current, ops


class NoGradientError(Exception):
    """The function has no derivative: its input is cut off, or an operation lacks one."""


def input_gradient(
    function: Callable[[Tensor], tuple[Tensor, Any]], images: Tensor, *, required: bool = False
) -> tuple[Tensor, Tensor, Any]:
    """`(values, gradient, extra)` of a function that returns one value per image, and `extra`.

    Calls may nest, for second derivatives. A missing derivative raises `NoGradientError` if
    `required`, and is otherwise zero, which the evaluation's self-checks report.
    """
    with counted(2):
        values, gradient, extra = current().value_and_gradient(function, images)
    if gradient is None and required:
        raise NoGradientError
    return values, ops.zeros_like(images) if gradient is None else gradient, extra


def descend(
    loss: Callable[[Tensor], Tensor], images: Tensor, variables: Sequence[Any], optimizer: Any
) -> tuple[Tensor, Tensor]:
    """One step of `optimizer` on `variables`. Returns the loss, and its gradient at the images.

    The engine drops that gradient's last layer from a kernel that does not use it.
    """
    with counted(2):
        value, gradients, of_images = current().weight_gradients(loss, images, variables)
    optimizer.apply(gradients, variables)
    return value, of_images
