"""DeepHunter's mutations of images in [0, 1]. Each draws its own parameters.

A lineage gets at most one of `ONCE`, which change one image of shape (H, W, C), and any number of
`REPEATABLE`, which change a batch.
"""

import numpy as np

from robot.base.records import Array, Rng

_BLURS = (
    *(("box", side) for side in (3, 4, 5)),
    *(("gaussian", side) for side in (3, 5, 7)),
    *(("median", side) for side in (3, 5)),
    ("bilateral", 6),
)


def _warp(image: Array, matrix: list[list[float]], shift: int = 0, centred: bool = False) -> Array:
    """Move the pixel at (row, column) to `matrix @ (row, column) + shift`, over black."""
    from scipy import ndimage

    inverse = np.linalg.inv(matrix)
    centre = (np.array(image.shape[:2]) - 1) / 2 * centred
    offset = centre - inverse @ (centre + shift)
    planes = [
        ndimage.affine_transform(plane, inverse, offset, order=1, mode="grid-constant")
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack(planes, axis=2)


def translation(image: Array, rng: Rng) -> Array:
    return _warp(image, [[1, 0], [0, 1]], shift=int(rng.integers(-3, 3)))


def scale(image: Array, rng: Rng) -> Array:
    factor = int(rng.integers(7, 12)) / 10
    return _warp(image, [[factor, 0], [0, factor]], centred=True)


def shear(image: Array, rng: Rng) -> Array:
    return _warp(image, [[1, 0], [-int(rng.integers(-6, 6)) / 10, 1]])


def rotation(image: Array, rng: Rng) -> Array:
    angle = np.radians(rng.integers(-50, 50))
    cosine, sine = np.cos(angle), np.sin(angle)
    return _warp(image, [[cosine, -sine], [sine, cosine]], centred=True)


def contrast(image: Array, rng: Rng) -> Array:
    return image * (int(rng.integers(5, 13)) / 10)


def brightness(image: Array, rng: Rng) -> Array:
    return image + int(rng.integers(-20, 20)) / 255


def blur(image: Array, rng: Rng) -> Array:
    from scipy import ndimage

    kind, side = _BLURS[rng.integers(len(_BLURS))]
    if kind == "box":
        return np.asarray(ndimage.uniform_filter(image, side, mode="mirror", axes=(0, 1)))
    if kind == "median":
        return np.asarray(ndimage.median_filter(image, side, mode="nearest", axes=(0, 1)))
    if kind == "bilateral":
        return _bilateral(image, side // 2)
    sigma = 0.15 * side + 0.35  # OpenCV derives this from the side.
    blurred = ndimage.gaussian_filter(image, sigma, mode="mirror", radius=side // 2, axes=(0, 1))
    return np.asarray(blurred)


def _bilateral(image: Array, radius: int) -> Array:
    """Filter each channel by itself, with deviations of 50 pixels and 50 levels."""
    padded = np.pad(image, ((radius, radius), (radius, radius), (0, 0)), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(0, 1))
    offsets = np.square(np.arange(-radius, radius + 1, dtype=np.float32))
    squares = offsets[:, None] + offsets
    near = windows[..., squares <= radius**2]
    gaps = np.square(255 * (near - image[..., None])) + squares[squares <= radius**2]
    weights = np.exp(-gaps / (2 * 50**2))
    return np.asarray((weights * near).sum(axis=3) / weights.sum(axis=3))


def pixels(images: Array, rng: Rng) -> Array:
    """Draw one to nine values of each image anew."""
    flat = images.reshape(len(images), -1).copy()
    rows = np.repeat(np.arange(len(images)), rng.integers(1, 10, len(images)))
    values = rng.integers(256, size=len(rows)) / 255
    flat[rows, rng.integers(flat.shape[1], size=len(rows))] = values
    return flat.reshape(images.shape)


def noise(images: Array, rng: Rng) -> Array:
    """Add Gaussian noise (variance 0.1 levels squared), salt and pepper (0.4%), or speckle."""
    kind = rng.integers(3, size=(len(images), 1, 1, 1))
    normal = rng.standard_normal(images.shape, np.float32)
    is_salted = rng.random(images.shape, np.float32) < 0.004
    salted = np.where(is_salted, (normal > 0).astype(np.float32), images)
    noisy = images + normal * np.where(kind == 0, np.float32(0.1**0.5 / 255), images)
    return np.where(kind == 1, salted, noisy)


ONCE = (translation, scale, shear, rotation, contrast, brightness, blur)
REPEATABLE = (pixels, noise)
