"""Write a model so that it drops in for the original, and prove that it does."""

import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.files import replacing, write_file
from robot.base.records import Array
from robot.models.adapter import Classifier
from robot.models.custom import objects_of_model
from robot.models.loading import LoadedModel, load_file, load_weights, model_to_bytes
from robot.models.notes import keep_record, with_notes
from robot.models.recognise import recognise


def keras_archive(classifier: Classifier) -> bytes:
    """The `.keras` file, with robot's notes in it."""
    return with_notes(model_to_bytes(classifier.model), classifier)


def save_keras(classifier: Classifier, path: Path) -> None:
    """For a model of robot's own making, which is known to load again."""
    keep_record(classifier, path.parent)
    write_file(path, keras_archive(classifier))


class ModelWriter:
    """Saves in every form that the user needs. Creating it proves, before the work, that it can."""

    def __init__(self, loaded: LoadedModel, classifier: Classifier, images: Array) -> None:
        self._loaded, self._classifier, self._images = loaded, classifier, images
        self._whole = True
        self.notes: list[str] = []
        self._h5_source = loaded.h5_file.read_bytes() if loaded.h5_file else None
        # Taken now, since unfreezing a layer changes the order in which Keras 2 lists weights.
        places = {id(weight): at for at, weight in enumerate(classifier.model.weights)}
        self._h5_order = [
            [places[id(weight)] for weight in layer.trainable_weights + layer.non_trainable_weights]
            for layer in classifier.model.layers
            if layer.weights
        ]
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.write(Path(folder), "model")
            except RobotError as error:
                if not loaded.rebuild:
                    raise
                self._whole = False
                self.notes.append(
                    f"{str(error).split('. ')[0]}. The result is therefore saved as weights, "
                    f"for {loaded.name}."
                )
                self.write(Path(folder), "model")

    def paths(self, folder: Path, stem: str) -> dict[str, Path]:
        paths = {"model": folder / f"{stem}.{'keras' if self._whole else 'weights.h5'}"}
        return paths | ({"keras2_model": folder / f"{stem}.h5"} if self._h5_source else {})

    def write(self, folder: Path, stem: str) -> dict[str, Path]:
        """Write the files, each checked by loading it again. Returns them by their role."""
        paths = self.paths(folder, stem)
        keep_record(self._classifier, folder)
        with blame("The model does not survive saving and reloading"):
            if self._whole:
                self._write_keras(paths["model"])
            else:
                self._write_weights(paths["model"])
            if self._h5_source:
                self._write_h5(paths["keras2_model"], self._h5_source)
        return paths

    def _write_keras(self, path: Path) -> None:
        content = keras_archive(self._classifier)
        with replacing(path) as partial:
            partial.write_bytes(content)
            self._compare(self._reload(partial))

    def _write_weights(self, path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder, "model.weights.h5")
            self._classifier.model.save_weights(scratch)
            self._compare(self._rebuilt_with(scratch))
            write_file(path, with_notes(scratch.read_bytes(), self._classifier))

    def _write_h5(self, path: Path, original: bytes) -> None:
        """The user's own file with new numbers in it: whatever loaded that, loads this."""
        import h5py

        buffer = io.BytesIO(original)
        with h5py.File(buffer, "r+") as file:
            file.pop("optimizer_weights", None)
            root = file.get("model_weights", file)
            groups = [root[name] for name in root.attrs["layer_names"]]
            stored = [[group[name] for name in group.attrs["weight_names"]] for group in groups]
            weights = self._classifier.model.weights
            for datasets, places in zip(filter(None, stored), self._h5_order, strict=True):
                for dataset, at in zip(datasets, places, strict=True):
                    dataset[...] = weights[at].numpy()
        with replacing(path) as partial:
            partial.write_bytes(with_notes(buffer.getvalue(), self._classifier))
            is_whole = not self._loaded.rebuild and not self._loaded.file
            self._compare(self._reload(partial) if is_whole else self._rebuilt_with(partial))

    def _reload(self, path: Path) -> Any:
        custom = {**self._loaded.custom, **objects_of_model(self._classifier.model)}
        try:
            return load_file(path, recognise(path), custom, trusted=True)
        except RobotError as error:
            cause = str(error).replace(str(path), "it")
            raise RobotError(f"Keras saves the model, but {cause}") from None

    def _rebuilt_with(self, weights: Path) -> Any:
        if self._loaded.rebuild:
            model = self._loaded.rebuild()
        else:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder, "model.keras")
                scratch.write_bytes(keras_archive(self._classifier))
                model = self._reload(scratch)
        if not model.built:
            model(self._classifier.inputs.apply(self._images))
        load_weights(model, weights)
        return model

    def _compare(self, reloaded: Any) -> None:
        ours = self._classifier
        theirs = Classifier(reloaded, ours.inputs, ours.head)
        expected, again = (ours.predict_logits(self._images) for _ in range(2))
        found = theirs.predict_logits(self._images)
        # A model that is random at inference cannot agree more closely than with itself.
        slack = 1e-3 * (1 + np.nanmax(np.abs(expected))) + 4 * np.nanmax(np.abs(again - expected))
        if not np.allclose(found, expected, atol=slack, equal_nan=True):
            raise RobotError(
                "The model gives other outputs after saving and reloading. Check that each custom "
                "layer's get_config returns all of its arguments."
            )
