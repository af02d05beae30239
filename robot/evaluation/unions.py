"""The trial of a union, which holds an ordinary trial of the same images for each threat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from robot.base.intervals import interval
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.trial import Conditions, Trial
from robot.results import Measurement
from robot.results.core import ThreatResult


class UnionTrial(Trial):
    def __init__(self, conditions: Conditions, split: Split) -> None:
        super().__init__(conditions, split)
        self._each = [
            Trial(replace(conditions, threat=part, title=f"{conditions.title}, {part.name}"), split)
            for part in conditions.threat.parts
        ]

    @property
    def each(self) -> list[Trial]:
        return self._each

    def on_each(self, step: Callable[[Trial], None]) -> None:
        """Take the step under each threat, the cheapest first, and count what it breaks."""
        for one in sorted(self.each, key=_cost):
            if not self.conditions.rates_each_threat:
                one.broken_by[one.robust & ~self.robust] = "earlier"
            one.frozen, one.give_up_below, earlier = (
                self.frozen,
                self.give_up_below,
                dict(one.seconds),
            )
            step(one)
            one.frozen = None
            self.note_failures(one)
            for name, seconds in one.seconds.items():
                spent = seconds - earlier.get(name, 0)
                self.remove(f"{one.threat.name}: {name}", one.broken_by == name, spent)

    def part(self, rows: slice | Array, **changes: Any) -> Trial:
        part = super().part(rows, **changes)
        assert isinstance(part, UnionTrial)
        part._each = [one.part(rows, **changes) for one in self.each]
        return part

    def then(self, later: Trial, split: Split) -> Trial:
        whole = super().then(later, split)
        assert isinstance(whole, UnionTrial)
        whole._each = [old.then(new, split) for old, new in zip(self.each, later.each, strict=True)]
        return whole

    def measurement(self, attack: str) -> Measurement:
        rows = tuple(self._rows()) if self.conditions.rates_each_threat else ()
        return super().measurement(attack).but(threats=rows)

    def _rows(self) -> Iterator[ThreatResult]:
        for one in self.each:
            yield ThreatResult(
                name=one.threat.name,
                threat=one.threat.spelled(),
                samples=len(one.split),
                robustness=one.robustness,
                interval=interval(one.robustness, len(one.split)),
            )


def _cost(trial: Trial) -> int:
    return sum(search.passes for search in trial.threat.searches[:2])
