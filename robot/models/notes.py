"""What a model that robot saved or returned remembers: its input, classes, threat and training.

The notes are extra members of a `.keras` archive, which Keras ignores. A TFLite file ends in such
an archive, as for its own labels. ONNX files have them as metadata, and HDF5 files as attributes.
"""

import functools
import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from robot.base.errors import RobotError, blame
from robot.base.files import write_file
from robot.base.records import FORMAT_VERSION, check_format
from robot.models.adapter import Classifier
from robot.models.formats import identify
from robot.models.inputs import InputConvention
from robot.models.loading import file_of
from robot.models.model import fingerprint
from robot.models.training_record import TrainingRecord, cached

_NAMES = _CONVENTION, _TRAINING = "robot.json", "robot-data.json"


class Notes(NamedTuple):
    convention: InputConvention | None = None
    preprocess: str | None = None
    """The name of a function of the user's that the convention needs, and no file can hold."""
    threat: dict[str, Any] | None = None
    """The settings that it was hardened under: `norm` and `eps`, or `threat`."""
    record_name: str | None = None
    record: TrainingRecord | None = None
    """The record itself, which only a model in memory has."""
    data_sha256: str | None = None
    """The hash of all its data together, which some files hold in place of a record."""
    folder: Path | None = None
    upright: bool = False
    """Whether its image files were turned by their EXIF tags."""
    class_order: tuple[str, ...] = ()

    @property
    def is_by_robot(self) -> bool:
        return bool(self.convention or self.record_name or self.data_sha256)

    def find_record(self) -> TrainingRecord | None:
        if self.record or not self.record_name:
            return self.record
        return TrainingRecord.find(self.record_name, self.folder)


_RETURNED: WeakKeyDictionary[Any, Notes] = WeakKeyDictionary()


def remember(classifier: Classifier) -> None:
    """Keep the notes of a model that is handed back in memory, and so has no file for them."""
    _RETURNED[classifier.model] = Notes(
        classifier.inputs,
        threat=classifier.threat,
        record=classifier.record,
        upright=classifier.upright,
        class_order=classifier.class_order,
    )
    keep_record(classifier)


def keep_record(classifier: Classifier, folder: Path | None = None) -> None:
    """Store the training record in the cache, and in the `folder` that the model goes to."""
    if record := classifier.record:
        record.cache()
        if (weights := fingerprint(classifier.model)) != classifier.given_weights:
            with suppress(RobotError):
                write_file(cached(weights), with_notes(b"", classifier))
        if folder:
            record.save(folder)


def notes_of_weights(weights_sha256: str) -> Notes:
    """Return the cached notes of a model that the user has saved again, which drops its own."""
    return read_notes(cached(weights_sha256))


def read_notes(source: Any, weights: str | None = None) -> Notes:
    """Return the notes of a model or its file. Any in the `weights` file take precedence."""
    if weights and (notes := read_notes(Path(weights))).is_by_robot:
        return notes
    if hasattr(source, "weights"):
        return _RETURNED.get(source, Notes())
    if not (path := file_of(source)) or not path.is_file():
        return Notes()
    with blame(f"{path} cannot be read"):
        status = path.stat()
        stored = _stored(path, status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size)
        fed, training = (json.loads(stored.get(name, "null")) or {} for name in _NAMES)
        for note in filter(None, (fed, training)):
            check_format(note["format_version"], path)
        threat = training.get("threat") or {}
        return Notes(
            InputConvention.from_stored(fed) if fed else None,
            training.get("preprocess"),
            {key: threat[key] for key in ("norm", "eps", "threat") if key in threat} or None,
            training.get("record"),
            data_sha256=training.get("data_sha256"),
            folder=path.resolve().parent,
            upright=bool(training.get("upright")),
            class_order=tuple(map(str, training.get("classes", ()))),
        )


@functools.lru_cache(16)
def _stored(path: Path, *_version: int) -> dict[str, str | bytes]:
    """Read each version of a file once. An ONNX file has to be parsed whole for its notes."""
    return identify(path)[0].read_notes(path, _NAMES)


def notes_of(classifier: Classifier) -> dict[str, str]:
    """Return the notes as JSON, by the name that each is stored under."""
    fed = classifier.inputs.as_stored()
    training: dict[str, Any] = {"upright": classifier.upright, "classes": classifier.class_order}
    if classifier.record:
        training |= {"record": classifier.record.name, "threat": classifier.threat}
    if not fed:
        training["preprocess"] = getattr(classifier.inputs.preprocess, "__name__", "preprocess")
    return {
        name: json.dumps({"format_version": FORMAT_VERSION, **note})
        for name, note in ((_CONVENTION, fed), (_TRAINING, training))
        if note
    }


def with_notes(content: bytes, classifier: Classifier) -> bytes:
    """Add the notes to an HDF5 file or an archive. Any other file gets an archive at its end."""
    buffer, notes = io.BytesIO(content), notes_of(classifier)
    if content.startswith(b"\x89HDF"):
        import h5py

        with h5py.File(buffer, "r+") as stored:
            for name in _NAMES:
                stored.attrs[name] = notes.get(name, "null")
        return buffer.getvalue()
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, note in notes.items():
            archive.writestr(zipfile.ZipInfo(name), note)
    return buffer.getvalue()
