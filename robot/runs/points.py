"""The weights of the points on a run's front, in its folder `front/`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import blame
from robot.base.files import sha256_of
from robot.base.records import Arrays
from robot.data.archives import load_arrays, save_arrays
from robot.runs.ownership import remove

_OWN_NAME = re.compile(r"(round|blend)-[\d.]+\.npz")


class PointFiles:
    """Each file holds the `model`'s weights in Keras' order, under the name of its point."""

    def __init__(self, run: Path, model: Any) -> None:
        self._folder, self._model = run / "front", model
        places = {id(variable): at for at, variable in enumerate(model.variables)}
        self._places = [places[id(weight)] for weight in model.weights]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name.replace(' ', '-')}.npz"

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def sha256(self, name: str) -> str | None:
        return sha256_of(self._path(name)) if self.has(name) else None

    def save(self, name: str, state: Arrays) -> None:
        """Save the weights from a classifier's `state`, which also holds random seeds."""
        weights = {str(at): np.asarray(state[place]) for at, place in enumerate(self._places)}
        save_arrays(self._path(name), {}, weights)

    def load(self, name: str) -> None:
        """Give the model the weights of this point."""
        arrays = load_arrays(path := self._path(name))[1]
        with blame(f"{path} does not fit the run's model"):
            for weight, array in zip(self._model.weights, arrays.values(), strict=True):
                # NumPy stores bfloat16 as bare bytes.
                weight.assign(array.view(weight.dtype) if array.dtype.kind == "V" else array)

    def keep_only(self, names: Collection[str]) -> None:
        for path in set(self._folder.glob("*.npz")) - set(map(self._path, names)):
            if _OWN_NAME.fullmatch(path.name):
                remove(path)
