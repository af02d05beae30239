"""What robot made of the user's inputs. It is shown before the work, and stored with the result."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from robot import engine
from robot.base.errors import RobotError, list_names
from robot.base.guesses import Doubt
from robot.data.dataset import Dataset
from robot.data.splits import Splits
from robot.results.core import DataUse, SplitSource
from robot.results.events import Listener, Notice, Understood


def _versions() -> dict[str, str]:
    return {"robot": version("robot-dl"), **engine.versions(), "python": platform.python_version()}


@dataclass
class Briefing:
    emit: Listener
    lines: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    provenance: dict[str, str] = field(default_factory=_versions)
    data: DataUse | None = None
    _is_told: bool = False

    def add_data(
        self, source: Any, dataset: Dataset, splits: Splits, scored: str, classes: Sequence[str]
    ) -> None:
        """Account for every image. What was left out and may matter is a warning already."""
        parts = {
            str(name): SplitSource(images=len(part), source=splits.sources[name])
            for name, part in splits.parts.items()
        }
        left_out = (*dataset.left_out, *splits.left_out)
        self.data = DataUse(scored=scored, splits=parts, left_out=left_out)
        sizes = ", ".join(f"{part.images:,} {name}" for name, part in parts.items())
        sizes = f"{sizes} ({splits.origin})"
        if len(parts) == 1:
            sizes = f"{parts[scored].images:,} images {splits.origin}"
            if not any(entry.may_matter or entry.what == "image" for entry in left_out):
                sizes += ", all used"
        self.lines["data"] = f"{source if isinstance(source, str) else 'from Python'}: {sizes}"
        self.lines["scored"] = f"the {scored} images: {parts[scored].source}"
        if unused := [entry.describe() for entry in left_out if not entry.may_matter]:
            self.lines["unused"] = "; ".join(unused)
        origin = dataset.names_from and f" (from {dataset.names_from})"
        self.lines["classes"] = f"{len(classes)}: {list_names(classes)}{origin}"

    def add_device(self, mixed_precision: bool | None) -> None:
        precision = ", retraining in bfloat16" if mixed_precision else ""
        self.lines["device"] = engine.describe() + precision

    def warn(self, *texts: str) -> None:
        """Add warnings. They are shown only once the briefing is told, so they follow its lines."""
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                if self._is_told:
                    self.emit(Notice(text))

    def tell(self, **more_lines: str | None) -> None:
        self.lines |= {name: line for name, line in more_lines.items() if line}
        self.emit(Understood(self.lines))
        for text in self.warnings:
            self.emit(Notice(text))
        self._is_told = True

    @property
    def doubts(self) -> list[Doubt]:
        """The guesses that could change a verdict. A table's encoding changes only names."""
        return [w for w in self.warnings if isinstance(w, Doubt) and w.about != "the encoding"]

    def refuse_doubts(self, tries_rivals: bool = False) -> None:
        """Refuse to let a guess decide a pass, unless the command tries all its rivals too."""
        if doubts := [one for one in self.doubts if not (tries_rivals and one.rivals)]:
            topics = " and ".join(dict.fromkeys(doubt.about for doubt in doubts))
            raise RobotError(f"A guess about {topics} cannot decide a pass. {' '.join(doubts)}")

    def as_fields(self) -> dict[str, Any]:
        """Return the fields that every stored result has from its briefing."""
        return {
            "warnings": tuple(self.warnings),
            "data": self.data,
            "understood": self.lines,
            "provenance": self.provenance,
        }
