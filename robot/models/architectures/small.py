"""Networks of a few plain layers."""

from collections.abc import Sequence

from robot.base.records import Tensor
from robot.engine import keras


def scaled(count: int, width: float) -> int:
    return max(round(count * width), 2)


def _dense(features: Tensor, units: int, width: float) -> Tensor:
    return keras.layers.Dense(scaled(units, width), activation="relu")(features)


def _convolve(features: Tensor, filters: int, width: float, *window: int | str) -> Tensor:
    """`window` is the size, and then the stride and the padding."""
    return keras.layers.Conv2D(scaled(filters, width), *window, activation="relu")(features)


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
    """Their MNIST widths for grey images, and their CIFAR widths for colour."""
    layers, features = keras.layers, images
    filters, units = (32, 200) if images.shape[3] == 1 else (64, 256)
    for count in (filters, 2 * filters):
        for _ in range(2):
            features = _convolve(features, count, width, 3)
        features = layers.MaxPooling2D()(features)
    features = _dense(layers.Flatten()(features), units, width)
    return _dense(layers.Dropout(0.5)(features), units, width)


def strided_cnn(images: Tensor, width: float) -> Tensor:
    """It strides instead of pooling."""
    layers = keras.layers
    features = layers.Rescaling(4.0, -2.0)(images)  # Pixels in -2..2 harden faster than in 0..1.
    for size, stride in ((5, 2), (3, 2), (3, 1)):
        features = _convolve(features, 32, width, size, stride, "same")
    return _dense(layers.Flatten()(features), 128, width)


def threshold_cnn(images: Tensor, width: float) -> Tensor:
    """For nearly black-and-white images. A steep sigmoid flattens all noise that does not carry a
    pixel towards mid-grey; its gradient is still above zero in float32 over the whole range."""
    layers = keras.layers
    features = layers.Activation("sigmoid")(layers.Rescaling(30.0, -15.0)(images))

    def normalised(values: Tensor) -> Tensor:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(values))

    for size, stride in ((5, 2), (3, 2), (3, 1)):
        convolution = layers.Conv2D(scaled(32, width), size, stride, "same", use_bias=False)
        features = normalised(convolution(features))
    return normalised(layers.Dense(scaled(128, width), use_bias=False)(layers.Flatten()(features)))
