"""VGG, ResNet and GoogLeNet, in the forms usual for images of about 32 pixels."""

from collections.abc import Sequence

from robot.base.records import Tensor
from robot.engine import keras
from robot.models.architectures.small import scaled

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
"""Szegedy et al. (2015), by stage: 1x1; before 3x3; 3x3; before 5x5; 5x5; after pooling."""


def _normalised(
    features: Tensor, filters: int, size: int, stride: int = 1, bias: bool = False
) -> Tensor:
    convolve = keras.layers.Conv2D(
        filters, size, stride, "same", use_bias=bias, kernel_initializer="he_normal"
    )
    return keras.layers.BatchNormalization()(convolve(features))


def _activated(
    features: Tensor, filters: int, size: int, stride: int = 1, bias: bool = False
) -> Tensor:
    return keras.layers.ReLU()(_normalised(features, filters, size, stride, bias))


def vgg(images: Tensor, width: float, *, depths: Sequence[int]) -> Tensor:
    """Simonyan and Zisserman (2015), with `depths` convolutions before each pooling."""
    features = images
    for filters, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            features = _activated(features, scaled(filters, width), 3, bias=True)
        features = keras.layers.MaxPooling2D(padding="same")(features)
    return keras.layers.Flatten()(features)


def resnet(images: Tensor, width: float, *, depths: Sequence[int], bottleneck: bool) -> Tensor:
    """The ImageNet networks of He et al. (2016), with `depths` blocks in each stage."""
    layers, features = keras.layers, _activated(images, scaled(64, width), 3)
    for stage, depth in enumerate(depths):
        filters = scaled(64 * 2**stage, width)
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
    """Their CIFAR network as the RobOT paper has it, with biases and projection shortcuts."""
    layers = keras.layers

    def convolve(features: Tensor, filters: int, size: int = 3, stride: int = 1) -> Tensor:
        decay = keras.regularizers.L2(1e-4)
        return layers.Conv2D(
            filters, size, stride, "same", kernel_initializer="he_normal", kernel_regularizer=decay
        )(features)

    def normalise(features: Tensor) -> Tensor:
        return layers.BatchNormalization()(features)

    features = layers.ReLU()(normalise(convolve(images, scaled(16, width))))
    for stage in range(3):
        filters = scaled(16 * 2**stage, width)
        for block in range(3):
            stride = 2 if stage and not block else 1
            branch = layers.ReLU()(normalise(convolve(features, filters, stride=stride)))
            branch = normalise(convolve(branch, filters))
            shortcut = features if stride == 1 else convolve(features, filters, 1, stride)
            features = layers.ReLU()(layers.Add()([shortcut, branch]))
    return layers.GlobalAveragePooling2D()(features)


def googlenet(images: Tensor, width: float, *, depths: Sequence[int]) -> Tensor:
    """With the first `depths` inception modules of each stage, and no auxiliary outputs."""
    layers, features = keras.layers, images
    for filters, size in ((64, 3), (64, 1), (192, 3)):
        features = _activated(features, scaled(filters, width), size)
    for modules, depth in zip(_INCEPTIONS, depths, strict=True):
        features = layers.MaxPooling2D(3, 2, "same")(features)
        for module in modules[:depth]:
            features = _inception(features, [scaled(filters, width) for filters in module])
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
