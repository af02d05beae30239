"""The optional parts of a generator, and the functions through which every generator is called.

A generator only proposes. Whatever a plug-in returns is checked, projected and scored here.
"""

from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Rng
from robot.base.usercode import is_built_in
from robot.methods.suite import Candidates, Generator, Suite
from robot.metrics.loss import FolForm
from robot.models.adapter import Classifier
from robot.threats.threat import Threat

_FAR_OUT_OF_RANGE = 32
_STRAYS = "A generator proposed NaN, or pixels far outside 0..1. They were brought back into range."


class Task(NamedTuple):
    """The arguments of `generate`."""

    classifier: Classifier
    seeds: Array
    labels: Array
    threat: Any
    rng: Rng

    def copied(self) -> "Task":
        """A generator gets copies, since it may write to them."""
        return self._replace(seeds=np.array(self.seeds), labels=self.labels.copy())


class Traits(NamedTuple):
    """The optional parts of a generator or selector, each with what holds if it is missing.

    docs/extend.md describes the first group, which is open to plug-ins.
    """

    bind: Any = None
    get_state: Any = None
    set_state: Any = None
    generate_from: Any = None
    worth_keeping: Any = None
    leaves_ball: bool = False
    proposes_members: bool = False
    reads_fol: bool = True
    visits: int | None = None

    recipe: str | None = None
    """The `Threat.recipe` that it suits, if that is neither a ball's nor that of a few axes."""
    revisit: Any = None
    """`revisit(memory, starts, task)` goes on from `starts`, and updates its `memory` of each seed.
    It returns the tests, and which seeds are worth a further visit."""
    memory: Any = ()
    """These are the NumPy fields of that memory. They start at zero."""
    dismiss: Any = None
    """`dismiss(memory)` is told of the seeds that leave the corpus."""
    retires_by_fol: bool = False
    """A seed also stays in the corpus unless its FOL is among the lowest of its cycle."""
    deepened: Any = None
    """A fuzzer that the updates' FOL steers has `deepened(steps)`: itself with more steps."""
    resume: bool = True
    """Without a feedback rule, the corpus goes on from every test, or else from none."""
    random_start: bool = True
    """The corpus starts a new seed at a random point of the threat."""
    paper_seeds: int | None = None
    """Under `paper`, a slow fuzzer takes so many seeds in place of all training images."""
    portions_at_once: int = 1
    """On a model that is not being trained, it fuzzes so many portions of 128 seeds together."""
    takes_earlier_scores: bool = False
    """The selector can do with the scores of the point before each test, which spares a pass."""

    @classmethod
    def of(cls, method: object) -> "Traits":
        traits = cls._make(getattr(method, name, usual) for name, usual in cls()._asdict().items())
        # What a plug-in inherits must not run in place of what it has overridden.
        if _overrides(method, "generate", but_not="generate_from"):
            traits = traits._replace(generate_from=None)
        if any(_overrides(method, name, "revisit") for name in ("generate", "generate_from")):
            traits = traits._replace(revisit=None, retires_by_fol=False, deepened=None)
        return traits


def _overrides(method: object, name: str, but_not: str) -> bool:
    """Say whether a plug-in has its own `name`, and inherits `but_not` from a built-in class."""
    kinds = type(method).__mro__
    giver = next((at for at, kind in enumerate(kinds) if but_not in vars(kind)), 0)
    is_inherited = is_built_in(kinds[giver]) and not is_built_in(method)
    return is_inherited and any(name in vars(kind) for kind in kinds[:giver])


def propose(generator: Generator, *arguments: Any) -> Candidates:
    """Call `generator.generate(*arguments)` on copies, and check the shape of its answer."""
    task = Task(*arguments)
    return _checked(generator.generate(*task.copied()), generator, task)


def make_suite(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: Threat,
    rng: Rng,
    form: FolForm | None,
    starts: Array | None = None,
    rescore: bool = False,
) -> Suite:
    """Fuzz the seeds, from `starts` if there are any, and score the tests."""
    task = Task(classifier, seeds, labels, threat, rng)
    if starts is None:
        return _scored(generator.generate(*task.copied()), generator, task, form, rescore)
    found = Traits.of(generator).generate_from(np.array(starts), *task.copied())
    return _scored(found, generator, task, form)


def visit(
    generator: Generator,
    classifier: Classifier,
    visited: tuple[Array, Array, Array, Array],
    threat: Threat,
    rng: Rng,
    form: FolForm | None,
    rescore: bool,
) -> tuple[Suite, Array]:
    """Fuzz seeds of the corpus. Return the tests, and the seeds that feedback would go on with.

    `visited` holds the generator's memory of the seeds, their starts, the seeds and their labels.
    """
    (memory, starts, seeds, labels), traits = visited, Traits.of(generator)
    task = Task(classifier, seeds, labels, threat, rng)
    if traits.revisit:
        found, promising = traits.revisit(memory, np.array(starts), task.copied())
    else:
        found = traits.generate_from(np.array(starts), *task.copied())
        promising = np.full(len(seeds), traits.resume)
    form = form or ("exact" if traits.worth_keeping else None)
    suite = _scored(found, generator, task, form, rescore)
    if traits.worth_keeping:
        kept = np.asarray(traits.worth_keeping(suite.copied()))
        if kept.dtype != bool or kept.shape != (len(suite),):
            name = type(generator).__name__
            raise RobotError(f"{name}.worth_keeping must return True or False for each test.")
        promising = np.isin(np.arange(len(seeds)), suite.seed_indices[kept])
    return suite, promising


def _scored(
    found: Any, generator: Generator, task: Task, form: FolForm | None, rescore: bool = False
) -> Suite:
    classifier, seeds, labels, threat, _ = task
    # A built-in search has projected its tests, and scored the points that it stepped from.
    if isinstance(found, Suite) and is_built_in(generator) and not rescore:
        has_fol = form == "exact" and not np.isnan(found.fol).all()
        if form is None or has_fol:
            return found
    found, traits = _checked(found, generator, task), Traits.of(generator)
    is_watched = _STRAYS not in classifier.notes and not traits.proposes_members
    if is_watched and not (np.abs(found.images) < _FAR_OUT_OF_RANGE).all():
        classifier.warn(_STRAYS)
    # The other forms of FOL maximise over a ball, and mean nothing outside one.
    form = "norm" if form and traits.leaves_ball else form
    return Suite.score(classifier, found, seeds, labels, threat, form, not traits.leaves_ball)


def _checked(found: Any, generator: Generator, task: Task) -> Candidates:
    seeds, threat = task.seeds, task.threat
    found = (found.tests, found.seed_indices) if isinstance(found, Suite) else found
    images, rows = found if isinstance(found, tuple) else (found, np.arange(len(seeds)))
    images, rows = np.asarray(images, np.float32), np.asarray(rows, np.int64)
    if not images.size and not rows.size:
        return Candidates(seeds[:0], rows.reshape(0))
    shape = threat.member_shape(seeds.shape[1:])
    if images.shape != (rows.size, *shape) or ((rows < 0) | (rows >= len(seeds))).any():
        raise RobotError(
            f"{type(generator).__name__}.generate must return Candidates(images, seed_indices): "
            f"{'images' if shape[1:] else 'members'} of shape {shape}, each with the row of its "
            "seed."
        )
    return Candidates(images, rows)
