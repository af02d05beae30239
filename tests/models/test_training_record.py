"""The file that records the images on which a model was trained."""

from pathlib import Path

import numpy as np

from robot.data.archives import save_arrays
from robot.models.training_record import TrainingRecord


def test_a_record_of_an_older_format_is_saved_again_with_the_same_bytes():
    """A resumed run saves its record again, and may not replace it with a different file."""
    stored = Path("run/seen-0.npz")
    save_arrays(stored, {"format_version": 1}, {"trained": np.arange(3), "validated": np.arange(2)})
    TrainingRecord.of([np.arange(3)], np.arange(2)).as_in(stored.parent).save(Path("scratch"))
    assert Path("scratch", stored.name).read_bytes() == stored.read_bytes()
