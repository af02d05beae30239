"""Which images a command scores."""

from dataclasses import replace
from typing import Any, NamedTuple

from robot.data.dataset import Dataset, SplitName
from robot.data.splits import Splits, check_not_empty, disjoint, three_splits
from robot.subject.held_out import History, about_training_images
from robot.subject.inputs import Inputs


class Use(NamedTuple):
    """What a command wants of the data."""

    asked: SplitName | None = None
    """The split to score. Without one, it is the `usual` split, or all of a single split."""
    usual: SplitName = "test"
    reported: SplitName | None = None
    """A command that retrains decides by the scored split, and reports on this one."""

    @property
    def figures_from(self) -> SplitName:
        return self.reported or self.asked or self.usual


RETRAINING = Use("validation", reported="test")


def choose_splits(
    inputs: Inputs, dataset: Dataset, history: History, use: Use
) -> tuple[Splits, Splits, Any]:
    """Return the three splits, those that the command uses, and the name of the one to score.

    Test figures leave out the images that a model has seen. A user who asks for the train or the
    validation split gets it as it is.
    """
    splits, is_a_test = three_splits(dataset), use.figures_from == "test"
    used, name = _as_given(dataset, use, history.was_cut_from(dataset, by_image=is_a_test))
    if not used:
        splits.require(name, use.reported or name)
        used = splits
    if not is_a_test:
        return splits, used, name
    names = [name, use.reported] if use.reported else [name]
    parts, left_out = history.unseen(used.parts, names)
    is_training_data = dataset.is_training_data and not use.reported and len(parts) == 1
    notes = [] if history.record or inputs.data.held_out else list(used.notes)
    notes += history.doubts()
    if inputs.seed_suite and left_out:  # The suite's tests are about these very seeds.
        parts, left_out, is_training_data = used.parts, [], True
    if is_training_data and not inputs.data.held_out:
        notes.append(about_training_images(used.sources[name]))
    used = replace(used, parts=parts, notes=notes, left_out=[*used.left_out, *left_out])
    for one in names:
        check_not_empty(one, parts[one], used.left_out)
    return replace(splits, parts=parts) if use.reported else splits, used, name


def _as_given(dataset: Dataset, use: Use, was_cut: bool | None) -> tuple[Splits | None, Any]:
    """Return the user's own splits where they can be scored whole, and the name to score.

    If robot trained a model on this data (`was_cut`), that model has seen all but the test cut.
    """
    given, sources = dataset.given, dataset.sources
    if len(given) == 1 and not use.reported and (use.asked in given if use.asked else not was_cut):
        [whole], [source] = given.values(), sources.values()
        name: Any = "train" if dataset.is_training_data else "given"
        return Splits({name: whole}, "in one split", [], {name: source}), name
    is_halved = len(given) == 2 and "train" in given
    if is_halved and not use.asked and use.usual == "test" and was_cut is False:
        halves, left_out = disjoint({name: split for name, split in given.items() if name})
        named = {name: sources[name] for name in halves}
        return Splits(halves, "as given", [], named, left_out), [*halves][1]
    return None, use.asked or use.usual
