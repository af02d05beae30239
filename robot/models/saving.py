"""Write a model so that it drops in for the original, and prove that it does."""

import io
import tempfile
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, blame
from robot.base.files import replacing, write_file
from robot.base.records import Array
from robot.models.adapter import Classifier
from robot.models.custom import objects_of_model
from robot.models.faithfulness import agrees
from robot.models.formats import identify
from robot.models.formats.keras_files import HDF5File
from robot.models.loading import load_weights, model_from_bytes, model_to_bytes
from robot.models.model import Model, Trainable
from robot.models.notes import keep_record, with_notes
from robot.models.twin.trainable import OnnxTwin


def save_keras(classifier: Classifier, path: Path) -> None:
    """Save a model of robot's own making, which is known to load again."""
    keep_record(classifier, path.parent)
    write_file(path, with_notes(model_to_bytes(classifier.model), classifier))


class ModelWriter:
    """Saves a model in every form that the user needs, and tries that once when it is created."""

    def __init__(self, loaded: Model, classifier: Classifier, images: Array) -> None:
        assert isinstance(loaded, Trainable)
        self._loaded, self._classifier, self._images = loaded, classifier, images
        self._whole = True
        self.notes: list[str] = []
        self._h5_source = loaded.h5_file.read_bytes() if loaded.h5_file else None
        # Unfreezing a layer will change the order in which Keras 2 lists weights, so note it now.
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
        if isinstance(self._loaded, OnnxTwin):
            return {"model": folder / f"{stem}.onnx"}
        paths = {"model": folder / f"{stem}.{'keras' if self._whole else 'weights.h5'}"}
        return paths | ({"keras2_model": folder / f"{stem}.h5"} if self._h5_source else {})

    def write(self, folder: Path, stem: str) -> dict[str, Path]:
        """Write the files, check each by loading it again, and return them by their role."""
        paths, model = self.paths(folder, stem), self._classifier.model
        keep_record(self._classifier, folder)
        if isinstance(self._loaded, OnnxTwin):
            write_file(paths["model"], self._loaded.content(self._classifier, self._images)[0])
            return paths
        with blame("The model does not survive saving and reloading"):
            content = model_to_bytes(model) if self._whole else _weights_file(model)
            self._write(paths["model"], content, self._whole)
            if self._h5_source:
                is_whole = isinstance(self._loaded, HDF5File)
                self._write(paths["keras2_model"], self._updated_h5(self._h5_source), is_whole)
        return paths

    def _updated_h5(self, original: bytes) -> bytes:
        """Put the new numbers in the user's own file, so that whatever loaded that loads this."""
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
        return buffer.getvalue()

    def _write(self, path: Path, content: bytes, is_whole: bool) -> None:
        ours = self._classifier
        with replacing(path) as partial:
            partial.write_bytes(with_notes(content, ours))
            theirs = Classifier(self._reloaded(partial, is_whole), ours.inputs, ours.head)
            expected, again = (ours.predict_logits(self._images) for _ in range(2))
            if not agrees(theirs.predict_logits(self._images), expected, again, 1e-3):
                raise RobotError(
                    "The model gives other outputs after saving and reloading. Check that each "
                    "custom layer's get_config returns all of its arguments."
                )

    def _reloaded(self, path: Path, is_whole: bool) -> Any:
        """Load a whole model, or else load the file's weights into a new copy of the model."""
        model, rebuild = self._classifier.model, self._loaded.rebuild
        custom = {**self._loaded.custom, **objects_of_model(model)}
        if not is_whole:
            copy = rebuild() if rebuild else model_from_bytes(model_to_bytes(model), custom)
            if not copy.built:
                copy(self._classifier.inputs.apply(self._images))
            load_weights(copy, path)
            return copy
        try:
            kind, source = identify(path, custom=custom, trusted=True)
            return kind.open(source).model
        except RobotError as error:
            cause = str(error).replace(str(path), "it")
            raise RobotError(f"Keras saves the model, but {cause}") from None


def _weights_file(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(path := Path(folder, "model.weights.h5"))
        return path.read_bytes()
