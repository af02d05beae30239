"""Which images a command scores."""

from dataclasses import replace
from typing import Any, NamedTuple

from robot.data.dataset import Dataset, Split, SplitName
from robot.data.splits import Splits, disjoint, three_splits
from robot.subject.held_out import History, about_training_images
from robot.subject.inputs import Inputs


class Use(NamedTuple):
    """Which splits a command works on."""

    asked: SplitName | None = None
    """The split to score, if the user or the command names one."""
    usual: SplitName = "test"
    """The split to score otherwise, unless the data can be scored as it was given."""
    reported: SplitName | None = None
    """A command that retrains decides by the scored split, and reports on this one."""
    runs_files: bool = False
    """Whether a deployed file stays as it is. Otherwise its twin takes its place."""

    @property
    def figures_from(self) -> SplitName:
        return self.reported or self.asked or self.usual


RETRAINING = Use("validation", reported="test")


class Choice(NamedTuple):
    splits: Splits
    """The data as train, validation and test splits."""
    used: Splits
    """The splits as the command uses them: those three, or the user's own, uncut."""
    scored_name: Any
    """The name of a split in `used`. A single split that is scored whole is called `given`."""

    @property
    def scored(self) -> Split:
        return self.used.parts[self.scored_name]


def choose_splits(inputs: Inputs, dataset: Dataset, history: History, use: Use) -> Choice:
    """Choose the images to score. Only test figures leave out those that a model has seen."""
    splits = three_splits(dataset)
    if used := _single_split(dataset, history, use) or _train_and_other(dataset, history, use):
        name = list(used.parts)[-1]
    else:
        used, name = splits, use.asked or use.usual
        splits.require(name, use.figures_from)
    if use.figures_from == "test":
        names = [name, use.reported] if use.reported else [name]
        used = _held_out(inputs, dataset, history, used, names)
    return Choice(used if use.reported else splits, used, name)


def _single_split(dataset: Dataset, history: History, use: Use) -> Splits | None:
    """Return data of one split whole, unless robot has cut it before to train a model."""
    if len(dataset.given) > 1 or use.reported:
        return None
    if use.asked:
        is_whole = use.asked in dataset.given
    elif use.usual == "test":  # The images in a model's record are left out one by one, later.
        is_whole = not history.names_this_data
    else:
        is_whole = not history.names_this_data and not history.has_trained_on(dataset)
    [whole], [source] = dataset.given.values(), dataset.sources.values()
    name: Any = "train" if dataset.is_training_data else "given"
    return Splits({name: whole}, "in one split", [], {name: source}) if is_whole else None


def _train_and_other(dataset: Dataset, history: History, use: Use) -> Splits | None:
    """Return train and one other split whole, unless robot may have validated on its half."""
    if len(dataset.given) != 2 or "train" not in dataset.given:
        return None
    if use.asked or use.usual != "test" or history.names_this_data or history.is_silent:
        return None
    parts, left_out = disjoint({name: split for name, split in dataset.given.items() if name})
    return Splits(parts, "as given", [], {name: dataset.sources[name] for name in parts}, left_out)


def _held_out(
    inputs: Inputs, dataset: Dataset, history: History, used: Splits, names: list[SplitName]
) -> Splits:
    """Take the images that a model has seen out of the named splits, and note any doubt left."""
    parts, left_out = history.unseen(used.parts, names)
    is_training_data = dataset.is_training_data and len(parts) == 1
    if inputs.seed_suite and left_out:  # The suite's tests are about these very seeds.
        parts, left_out, is_training_data = used.parts, [], True
    notes = [] if history.record or inputs.data.held_out else list(used.notes)
    notes += history.doubts()
    if is_training_data and not inputs.data.held_out:
        notes.append(about_training_images(used.sources[names[0]]))
    used = replace(used, parts=parts, notes=notes, left_out=[*used.left_out, *left_out])
    used.require(*names)
    return used
