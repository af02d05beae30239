"""Networks for `robot train`. Each takes pixels in [0, 1] and ends in a softmax."""

from collections.abc import Callable
from typing import Any

from robot.engine import keras
from robot.records import Tensor


def lenet5(images: Tensor) -> Tensor:
    """LeNet-5 with ReLU and max pooling, as in the RobOT paper."""
    layers, features = keras.layers, images
    for filters in (6, 16):
        features = layers.Conv2D(filters, 5, padding="same", activation="relu")(features)
        features = layers.MaxPooling2D()(features)
    features = layers.Flatten()(features)
    for units in (120, 84):
        features = layers.Dense(units, activation="relu")(features)
    return features


def carlini_wagner_cnn(images: Tensor) -> Tensor:
    """The network of Carlini and Wagner (2017): their MNIST widths for grey, CIFAR for colour."""
    layers, features = keras.layers, images
    filters, units = (32, 200) if images.shape[3] == 1 else (64, 256)
    for width in (filters, 2 * filters):
        for _ in range(2):
            features = layers.Conv2D(width, 3, activation="relu")(features)
        features = layers.MaxPooling2D()(features)
    features = layers.Dense(units, activation="relu")(layers.Flatten()(features))
    return layers.Dense(units, activation="relu")(layers.Dropout(0.5)(features))


def strided_cnn(images: Tensor) -> Tensor:
    """A small network that strides instead of pooling, which is quick to harden on a CPU."""
    layers = keras.layers
    features = layers.Rescaling(4.0, -2.0)(images)  # Pixels in -2..2 harden faster than in 0..1.
    for size, stride in ((5, 2), (3, 2), (3, 1)):
        features = layers.Conv2D(32, size, stride, "same", activation="relu")(features)
    return layers.Dense(128, activation="relu")(layers.Flatten()(features))


def resnet20(images: Tensor) -> Tensor:
    """ResNet-20 of He et al. (2016), with projection shortcuts and L2 decay of 1e-4."""
    layers = keras.layers

    def convolve(features: Tensor, filters: int, size: int = 3, stride: int = 1) -> Tensor:
        decay = keras.regularizers.L2(1e-4)
        return layers.Conv2D(
            filters, size, stride, "same", kernel_initializer="he_normal", kernel_regularizer=decay
        )(features)

    def normalise(features: Tensor) -> Tensor:
        return layers.BatchNormalization()(features)

    features = layers.ReLU()(normalise(convolve(images, 16)))
    for filters in (16, 32, 64):
        for _ in range(3):
            stride = 1 if features.shape[3] == filters else 2
            branch = layers.ReLU()(normalise(convolve(features, filters, stride=stride)))
            branch = normalise(convolve(branch, filters))
            shortcut = features if stride == 1 else convolve(features, filters, 1, stride)
            features = layers.ReLU()(layers.Add()([shortcut, branch]))
    return layers.GlobalAveragePooling2D()(features)


ARCHITECTURES: dict[str, Callable[[Tensor], Tensor]] = {
    "lenet5": lenet5,
    "resnet20": resnet20,
    "cw-cnn": carlini_wagner_cnn,
    "strided-cnn": strided_cnn,
}


def build(name: str, image_shape: tuple[int, ...], classes: int) -> Any:
    images = keras.Input(image_shape)
    logits = keras.layers.Dense(classes)(ARCHITECTURES[name](images))
    return keras.Model(images, keras.layers.Softmax()(logits), name=name.replace("-", "_"))
