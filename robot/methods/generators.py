"""What else a generator may offer, and the one way in which it is called.

A generator only proposes. Whatever a plug-in returns is checked, projected and scored here.
"""

from typing import Any, NamedTuple

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.base.usercode import is_built_in
from robot.classifier.adapter import Classifier
from robot.methods.suite import Candidates, Generator, Suite
from robot.metrics.loss import FolForm
from robot.threats.balls import PIXEL_AXES
from robot.threats.protocol import ThreatModel

_FAR_OUT_OF_RANGE = 32
_STRAYS = "A generator proposed NaN, or pixels far outside 0..1. They were brought back into range."


class Traits(NamedTuple):
    """The optional parts of a generator or selector, with what holds if it lacks one."""

    bind: Any = None
    """`bind(subject)` returns the object that works for one run. Whatever learns needs it."""
    get_state: Any = None
    set_state: Any = None
    """These two put what it has learned into every checkpoint, as arrays."""
    generate_from: Any = None
    """Like `generate`, after a first argument with a starting point for each seed."""
    random_start: bool = True
    """Whether the corpus starts a new seed at a random point of the threat."""
    leaves_ball: bool = False
    """Its tests are only clipped to the pixel range. An evaluation projects them regardless."""
    paper_seeds: int | None = None
    """How many seeds a slow fuzzer takes under `paper`, in place of all training images."""
    portions_at_once: int = 1
    """Of 128 seeds each, when it fuzzes a model that is not being trained."""
    takes_resident: bool = False
    """For built-in methods alone: it can work on images that stay on the device."""
    reads_fol: bool = True
    """A selector that does not is spared the gradient pass behind FOL in a comparison."""

    @classmethod
    def of(cls, method: object) -> "Traits":
        return cls._make(getattr(method, name, usual) for name, usual in cls()._asdict().items())


def propose(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: ThreatModel,
    rng: Rng,
) -> Candidates:
    """`generator.generate` on copies, with the shape of its answer checked."""
    found = generator.generate(classifier, _copy_for(generator, seeds), labels.copy(), threat, rng)
    return _checked(found, generator, seeds)


def make_suite(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: ThreatModel,
    rng: Rng,
    form: FolForm | None,
    starts: Array | None = None,
) -> Suite:
    """Fuzz the seeds, from `starts` if there are any, and score the tests."""
    traits = Traits.of(generator)
    if starts is None:
        found = propose(generator, classifier, seeds, labels, threat, rng)
    else:
        starts, copies = _copy_for(generator, starts), _copy_for(generator, seeds)
        resumed = traits.generate_from(starts, classifier, copies, labels.copy(), threat, rng)
        # A built-in search has projected and scored its tests on the way, which saves a pass.
        if isinstance(resumed, Suite) and is_built_in(generator) and form in (None, "exact"):
            return resumed
        found = _checked(resumed, generator, seeds)
    if _STRAYS not in classifier.notes and not engine.per_row(_is_near_range, found.images).all():
        classifier.warn(_STRAYS)
    # The other forms of FOL maximise over a ball, and mean nothing outside one.
    form = "norm" if form and traits.leaves_ball else form
    return Suite.score(classifier, found, seeds, labels, threat, form, not traits.leaves_ball)


def _copy_for(generator: Generator, images: Array) -> Array:
    """In NumPy, unless the generator is known to leave images on the device."""
    stays = is_built_in(generator) and Traits.of(generator).takes_resident
    return images.copy() if stays else np.array(images)


def _checked(found: Any, generator: Generator, seeds: Array) -> Candidates:
    found = (found.tests, found.seed_indices) if isinstance(found, Suite) else found
    images, rows = found if isinstance(found, tuple) else (found, np.arange(len(seeds)))
    images, rows = engine.as_images(images), np.asarray(rows, np.int64)
    if not images.size and not rows.size:
        return Candidates(seeds[:0], rows.reshape(0))
    if images.shape != (rows.size, *seeds.shape[1:]) or ((rows < 0) | (rows >= len(seeds))).any():
        raise RobotError(
            f"{type(generator).__name__}.generate must return Candidates(images, seed_indices): "
            f"images of shape {seeds.shape[1:]}, each with the row of its seed."
        )
    return Candidates(images, rows)


def _is_near_range(library: Any, images: Tensor) -> Tensor:
    return library.all(library.abs(images) < _FAR_OUT_OF_RANGE, axis=PIXEL_AXES)
