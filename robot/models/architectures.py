"""Networks for `robot train`. Each takes pixels in [0, 1] and ends in a softmax.

The deep ones have the forms that are usual for images of about 32 pixels.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from robot.base.records import Tensor
from robot.engine import keras

_INCEPTIONS = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
"""The filters of Szegedy et al. (2015), by stage: see `_inception` for their order."""


def _scaled(count: int, width: float) -> int:
    return max(round(count * width), 2)


def _dense(features: Tensor, units: int, width: float) -> Tensor:
    return keras.layers.Dense(_scaled(units, width), activation="relu")(features)


def _convolve(features: Tensor, filters: int, width: float, *window: int | str) -> Tensor:
    """Add a convolution with ReLU. `window` is the size, the stride and the padding."""
    return keras.layers.Conv2D(_scaled(filters, width), *window, activation="relu")(features)


def _normalised(features: Tensor, *window: int, **options: Any) -> Tensor:
    """Add a convolution and BatchNorm. `window` is the filters, the size and the stride."""
    options = {"padding": "same", "use_bias": False, "kernel_initializer": "he_normal"} | options
    convolve = keras.layers.Conv2D(*window, **options)
    return keras.layers.BatchNormalization()(convolve(features))


def _activated(features: Tensor, *window: int, **options: Any) -> Tensor:
    return keras.layers.ReLU()(_normalised(features, *window, **options))


def lenet(images: Tensor, width: float, *, filters: Sequence[int], units: Sequence[int]) -> Tensor:
    features = images
    for count in filters:
        features = keras.layers.MaxPooling2D()(_convolve(features, count, width, 5, 1, "same"))
    features = keras.layers.Flatten()(features)
    for count in units:
        features = _dense(features, count, width)
    return features


def svhn_cnn(images: Tensor, width: float) -> Tensor:
    layers, features = keras.layers, images
    for count in (32, 64, 128):
        features = layers.MaxPooling2D()(_convolve(features, count, width, 3, 1, "same"))
    return _dense(layers.Dropout(0.3)(layers.Flatten()(features)), 256, width)


def carlini_wagner_cnn(images: Tensor, width: float) -> Tensor:
    """Grey images get the paper's MNIST widths, and colour images its CIFAR widths."""
    layers, features = keras.layers, images
    filters, units = (32, 200) if images.shape[3] == 1 else (64, 256)
    for count in (filters, 2 * filters):
        for _ in range(2):
            features = _convolve(features, count, width, 3)
        features = layers.MaxPooling2D()(features)
    features = _dense(layers.Flatten()(features), units, width)
    return _dense(layers.Dropout(0.5)(features), units, width)


def strided_cnn(images: Tensor, width: float) -> Tensor:
    layers = keras.layers
    features = layers.Rescaling(4.0, -2.0)(images)  # Pixels in -2..2 harden faster than in 0..1.
    for size, stride in ((5, 2), (3, 2), (3, 1)):
        features = _convolve(features, 32, width, size, stride, "same")
    return _dense(layers.Flatten()(features), 128, width)


def threshold_cnn(images: Tensor, width: float) -> Tensor:
    """A steep sigmoid flattens any noise that does not carry a black or white pixel to mid-grey.
    Its gradient is still above zero in float32 over the whole range."""
    layers = keras.layers
    features = layers.Activation("sigmoid")(layers.Rescaling(30.0, -15.0)(images))

    def normalised(values: Tensor) -> Tensor:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(values))

    for size, stride in ((5, 2), (3, 2), (3, 1)):
        convolution = layers.Conv2D(_scaled(32, width), size, stride, "same", use_bias=False)
        features = normalised(convolution(features))
    return normalised(layers.Dense(_scaled(128, width), use_bias=False)(layers.Flatten()(features)))


def vgg(images: Tensor, width: float, *, depths: Sequence[int]) -> Tensor:
    """Simonyan and Zisserman (2015), with `depths` convolutions before each pooling."""
    features = images
    for filters, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            features = _activated(features, _scaled(filters, width), 3, use_bias=True)
        features = keras.layers.MaxPooling2D(padding="same")(features)
    return keras.layers.Flatten()(features)


def resnet(images: Tensor, width: float, *, depths: Sequence[int], bottleneck: bool) -> Tensor:
    """The ImageNet networks of He et al. (2016), with `depths` blocks in each stage."""
    layers, features = keras.layers, _activated(images, _scaled(64, width), 3)
    for stage, depth in enumerate(depths):
        filters = _scaled(64 * 2**stage, width)
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                branch = _activated(_activated(features, filters, 1), filters, 3, stride)
                branch = _normalised(branch, 4 * filters, 1)
            else:
                branch = _normalised(_activated(features, filters, 3, stride), filters, 3)
            if stride > 1 or features.shape[3] != branch.shape[3]:
                features = _normalised(features, branch.shape[3], 1, stride)
            features = layers.ReLU()(layers.Add()([features, branch]))
    return layers.GlobalAveragePooling2D()(features)


def resnet20(images: Tensor, width: float) -> Tensor:
    """The CIFAR network of He et al. as the RobOT paper has it, with biases and projections."""
    layers, options = keras.layers, {"kernel_regularizer": keras.regularizers.L2(1e-4)}
    features = _activated(images, _scaled(16, width), 3, use_bias=True, **options)
    for stage in range(3):
        filters = _scaled(16 * 2**stage, width)
        for block in range(3):
            stride = 2 if stage and not block else 1
            branch = _activated(features, filters, 3, stride, use_bias=True, **options)
            branch = _normalised(branch, filters, 3, use_bias=True, **options)
            if stride > 1:
                features = layers.Conv2D(
                    filters, 1, stride, "same", kernel_initializer="he_normal", **options
                )(features)
            features = layers.ReLU()(layers.Add()([features, branch]))
    return layers.GlobalAveragePooling2D()(features)


def googlenet(images: Tensor, width: float, *, depths: Sequence[int]) -> Tensor:
    """It has the first `depths` inception modules of each stage, and no auxiliary outputs."""
    layers, features = keras.layers, images
    for filters, size in ((64, 3), (64, 1), (192, 3)):
        features = _activated(features, _scaled(filters, width), size)
    for modules, depth in zip(_INCEPTIONS, depths, strict=True):
        features = layers.MaxPooling2D(3, 2, "same")(features)
        for module in modules[:depth]:
            features = _inception(features, [_scaled(filters, width) for filters in module])
    return layers.GlobalAveragePooling2D()(features)


def _inception(features: Tensor, filters: Sequence[int]) -> Tensor:
    single, before_three, three, before_five, five, pooled = filters
    branches = [
        _activated(features, single, 1),
        _activated(_activated(features, before_three, 1), three, 3),
        _activated(_activated(features, before_five, 1), five, 5),
        _activated(keras.layers.MaxPooling2D(3, 1, "same")(features), pooled, 1),
    ]
    return keras.layers.Concatenate()(branches)


class Architecture(NamedTuple):
    features: Callable[[Tensor, float], Tensor]
    """It takes images and a width, which multiplies every number of filters and hidden units."""
    summary: str


def _lenet(number: int, filters: tuple[int, int], *units: int) -> Architecture:
    summary = f"LeNet-{number} with ReLU and max pooling, as in the testing papers."
    return Architecture(partial(lenet, filters=filters, units=units), summary)


def _vgg(*depths: int) -> Architecture:
    summary = f"VGG-{sum(depths) + 3} for small images: BatchNorm, and one dense layer."
    return Architecture(partial(vgg, depths=depths), summary)


def _resnet(*depths: int, bottleneck: bool = False) -> Architecture:
    summary = f"ResNet-{sum(depths) * (2 + bottleneck) + 2} for small images, with a 3x3 stem."
    return Architecture(partial(resnet, depths=depths, bottleneck=bottleneck), summary)


def _googlenet(*depths: int) -> Architecture:
    summary = f"GoogLeNet with {sum(depths)} inception modules and BatchNorm, for small images."
    return Architecture(partial(googlenet, depths=depths), summary)


ARCHITECTURES = {
    "lenet1": _lenet(1, (4, 12)),
    "lenet4": _lenet(4, (6, 16), 84),
    "lenet5": _lenet(5, (6, 16), 120, 84),
    "vgg11": _vgg(1, 1, 2, 2, 2),
    "vgg13": _vgg(2, 2, 2, 2, 2),
    "vgg16": _vgg(2, 2, 3, 3, 3),
    "vgg19": _vgg(2, 2, 4, 4, 4),
    "resnet18": _resnet(2, 2, 2, 2),
    "resnet20": Architecture(resnet20, "ResNet-20 for CIFAR, with L2 decay of 1e-4."),
    "resnet34": _resnet(3, 4, 6, 3),
    "resnet50": _resnet(3, 4, 6, 3, bottleneck=True),
    "resnet101": _resnet(3, 4, 23, 3, bottleneck=True),
    "googlenet12": _googlenet(2, 1, 1),
    "googlenet16": _googlenet(2, 3, 1),
    "googlenet22": _googlenet(2, 5, 2),
    "svhn-cnn": Architecture(svhn_cnn, "Three convolutions and two dense layers, for SVHN."),
    "cw-cnn": Architecture(carlini_wagner_cnn, "The network of Carlini and Wagner (2017)."),
    "strided-cnn": Architecture(strided_cnn, "Small, and quick to harden on a CPU."),
    "threshold-cnn": Architecture(threshold_cnn, "The same for black-and-white images."),
}


def build(name: str, image_shape: tuple[int, ...], classes: int, width: float = 1.0) -> Any:
    images = keras.Input(image_shape)
    logits = keras.layers.Dense(classes)(ARCHITECTURES[name].features(images, width))
    return keras.Model(images, keras.layers.Softmax()(logits), name=name.replace("-", "_"))
