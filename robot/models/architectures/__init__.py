"""Networks for `robot train`. Each takes pixels in [0, 1] and ends in a softmax."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from robot.base.records import Tensor
from robot.engine import keras
from robot.models.architectures import deep, small


class Architecture(NamedTuple):
    features: Callable[[Tensor, float], Tensor]
    """From images and a width, which multiplies every number of filters and hidden units."""
    summary: str


def _lenet(number: int, filters: tuple[int, int], *units: int) -> Architecture:
    summary = f"LeNet-{number} with ReLU and max pooling, as in the testing papers."
    return Architecture(partial(small.lenet, filters=filters, units=units), summary)


def _vgg(*depths: int) -> Architecture:
    summary = f"VGG-{sum(depths) + 3} for small images: BatchNorm, and one dense layer."
    return Architecture(partial(deep.vgg, depths=depths), summary)


def _resnet(*depths: int, bottleneck: bool = False) -> Architecture:
    summary = f"ResNet-{sum(depths) * (2 + bottleneck) + 2} for small images, with a 3x3 stem."
    return Architecture(partial(deep.resnet, depths=depths, bottleneck=bottleneck), summary)


def _googlenet(*depths: int) -> Architecture:
    summary = f"GoogLeNet with {sum(depths)} inception modules and BatchNorm, for small images."
    return Architecture(partial(deep.googlenet, depths=depths), summary)


ARCHITECTURES = {
    "lenet1": _lenet(1, (4, 12)),
    "lenet4": _lenet(4, (6, 16), 84),
    "lenet5": _lenet(5, (6, 16), 120, 84),
    "vgg11": _vgg(1, 1, 2, 2, 2),
    "vgg13": _vgg(2, 2, 2, 2, 2),
    "vgg16": _vgg(2, 2, 3, 3, 3),
    "vgg19": _vgg(2, 2, 4, 4, 4),
    "resnet18": _resnet(2, 2, 2, 2),
    "resnet20": Architecture(deep.resnet20, "ResNet-20 for CIFAR, with L2 decay of 1e-4."),
    "resnet34": _resnet(3, 4, 6, 3),
    "resnet50": _resnet(3, 4, 6, 3, bottleneck=True),
    "resnet101": _resnet(3, 4, 23, 3, bottleneck=True),
    "googlenet12": _googlenet(2, 1, 1),
    "googlenet16": _googlenet(2, 3, 1),
    "googlenet22": _googlenet(2, 5, 2),
    "svhn-cnn": Architecture(small.svhn_cnn, "Three convolutions and two dense layers, for SVHN."),
    "cw-cnn": Architecture(small.carlini_wagner_cnn, "The network of Carlini and Wagner (2017)."),
    "strided-cnn": Architecture(small.strided_cnn, "Small, and quick to harden on a CPU."),
    "threshold-cnn": Architecture(small.threshold_cnn, "The same for black-and-white images."),
}


def build(name: str, image_shape: tuple[int, ...], classes: int, width: float = 1.0) -> Any:
    images = keras.Input(image_shape)
    logits = keras.layers.Dense(classes)(ARCHITECTURES[name].features(images, width))
    return keras.Model(images, keras.layers.Softmax()(logits), name=name.replace("-", "_"))
