"""Which images a job scores, and the account of its data that the user reads."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from robot.data.accounting import LeftOut
from robot.data.dataset import Dataset, Split, SplitName
from robot.data.splits import Splits, disjoint
from robot.results.core import DataUse, SplitSource
from robot.settings.schema import IN_MEMORY, Config


class Chosen(NamedTuple):
    scored: str
    parts: dict[str, Split]
    sources: dict[str, str]
    origin: str
    """How the parts came about, in a few words."""
    notes: list[str]
    left_out: Sequence[LeftOut] = ()


def choose(
    dataset: Dataset,
    splits: Splits,
    asked: SplitName | None,
    usual: SplitName,
    robot_trained_on_it: bool | None,
    reported: SplitName | None,
) -> Chosen:
    """The split that is `asked` for, among the three; or else all that is given for `usual` use.

    A model that robot trained on this data has seen, or was chosen on, all but the test split.
    One that it wrote with no word of the data (`None`) may have been chosen on it.
    """
    given, sources = dataset.given, dataset.sources
    if len(given) == 1 and not reported and (asked in given if asked else not robot_trained_on_it):
        [whole], [source] = given.values(), sources.values()
        name = "train" if dataset.is_training_data else "given"
        return Chosen(name, {name: whole}, {name: source}, "in one split", [])
    is_halved = len(given) == 2 and "train" in given
    if is_halved and not asked and usual == "test" and robot_trained_on_it is False:
        halves, left_out = disjoint({name: split for name, split in given.items() if name})
        named = {str(name): sources[name] for name in halves}
        return Chosen(str([*halves][1]), dict(halves.items()), named, "as given", [], left_out)
    name = asked or usual
    splits.require(name, reported or name)
    parts, named = dict[str, Split](splits.parts.items()), dict[str, str](splits.sources.items())
    return Chosen(name, parts, named, splits.origin, splits.notes, splits.left_out)


def account(
    dataset: Dataset,
    parts: Mapping[Any, Split],
    sources: Mapping[Any, str],
    scored: str,
    left_out: Sequence[LeftOut],
) -> DataUse:
    splits = {name: SplitSource(images=len(parts[name]), source=sources[name]) for name in parts}
    return DataUse(scored=scored, splits=splits, left_out=(*dataset.left_out, *left_out))


def opening_lines(config: Config, use: DataUse, origin: str) -> dict[str, str]:
    """What may matter among the things left out is a warning, and so is not repeated here."""
    name = "from Python" if config.data == IN_MEMORY else config.data
    scored = use.splits[use.scored]
    sizes = ", ".join(f"{one.images:,} {split}" for split, one in use.splits.items())
    sizes = f"{sizes} ({origin})"
    if len(use.splits) == 1:
        is_all = not any(entry.may_matter or entry.what == "image" for entry in use.left_out)
        sizes = f"{scored.images:,} images {origin}{', all used' * is_all}"
    lines = {"data": f"{name}: {sizes}", "scored": f"the {use.scored} images: {scored.source}"}
    unused = "; ".join(entry.describe() for entry in use.left_out if not entry.may_matter)
    return lines | ({"unused": unused} if unused else {})
