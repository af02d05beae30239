"""The `Document`: a result as sentences, tables and figures, ready for any output format.

All text in a document is raw, and may come from the user. A renderer must escape it.
"""

from collections.abc import Mapping, Sequence
from enum import Flag, auto
from typing import Literal, NamedTuple, TypeAlias

from robot.base.records import Array
from robot.report.drawing import Chart


class View(Flag):
    """How much of a document a format shows. Every node names the views that it belongs to."""

    GLANCE = auto()
    """The main table alone, as in a notebook."""
    SUMMARY = auto()
    """The tables to pass on, as in a pull request or a paper."""
    TERMINAL = auto()
    PAGE = auto()

    DETAILED = TERMINAL | PAGE
    MOST = SUMMARY | DETAILED
    ALL = GLANCE | MOST


Tone: TypeAlias = Literal["good", "neutral", "doubt", "bad"]
Style: TypeAlias = Tone | Literal["", "note", "warning", "failed"]


class Sentence(NamedTuple):
    """A line of prose. A `label` may lead it, and a `command` to copy may end it."""

    text: str
    style: Style = ""
    label: str = ""
    command: str = ""
    views: View = View.ALL

    def __str__(self) -> str:
        return f"{self.text} {self.command}" if self.command else self.text


class Cell(NamedTuple):
    """A table's cell with a style. A `part` details the row above, and `bar` is a share to draw.

    In a matrix, the cells `right` and `wrong` draw their share as a shade.
    """

    text: str
    style: Literal["", "part", "failed", "name", "hash", "right", "wrong"] = "name"
    bar: float | None = None

    def __str__(self) -> str:
        return self.text


Rows: TypeAlias = list[Sequence[str | Cell]]


class Table(NamedTuple):
    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    notes: Sequence[str] = ()
    views: View = View.PAGE
    layout: Literal["", "half", "dense", "facts", "signature", "long", "matrix"] = ""


class Figure(NamedTuple):
    """A chart. Its `description` is for a reader who cannot see it."""

    title: str
    chart: Chart
    note: str
    description: str = ""
    views: View = View.PAGE
    layout: Literal["", "half", "dense"] = "half"


class Bars(NamedTuple):
    """Bars that divide a whole. Each has a label, and a share for each of the `parts`."""

    parts: Mapping[str, Tone]
    rows: Sequence[tuple[str, Sequence[float]]]
    note: str = ""
    views: View = View.PAGE


class Exhibit(NamedTuple):
    """A few images by name, with a caption of named values and a remark."""

    images: Mapping[str, Array]
    caption: Mapping[str, str]
    remark: str = ""
    group: str = ""
    """A reader can choose to see one group alone."""
    source: str = ""


class Gallery(NamedTuple):
    title: str
    note: str
    exhibits: Sequence[Exhibit]
    views: View = View.PAGE
    all_groups: str = "All classes"


class Listing(NamedTuple):
    """The lines of a file."""

    title: str
    lines: Sequence[str]
    views: View = View.PAGE


Node: TypeAlias = Sentence | Table | Figure | Bars | Gallery | Listing


class Case(NamedTuple):
    """A requirement, as a CI system follows it."""

    name: str
    text: str
    outcome: Literal["passed", "failure", "skipped", "error"]


class Document(NamedTuple):
    """A verdict and its evidence. Each format decides which of the two comes first."""

    title: str = ""
    opening: Sequence[Sentence] = ()
    """The result in plain words, which a page gives before its body."""
    verdict: Sentence | None = None
    picture: Sequence[Node] = ()
    """What a page shows right under the verdict."""
    warnings: Sequence[Sentence] = ()
    advice: Sequence[Sentence] = ()
    body: Sequence[Node] = ()
    closing: Sequence[Sentence] = ()
    """The last lines on a terminal. They name local paths, so no file shows them."""
    command: str = "run"
    """This field and those below are for a CI system."""
    headline: str = ""
    cases: Sequence[Case] = ()
    properties: Mapping[str, str] = {}
    seconds: float = 0

    def seen_in(self, view: View) -> "Document":
        """Return the document without the nodes and warnings that `view` leaves out."""
        return self._replace(
            warnings=[warning for warning in self.warnings if view in warning.views],
            body=[node for node in self.body if view in node.views],
        )

    def tables(self) -> list[Table]:
        return [node for node in self.body if isinstance(node, Table)]


def message(text: str, style: Style = "", label: str = "") -> Sentence:
    """Make a sentence of a message, setting apart the command of robot's that may end it."""
    words, program, arguments = text.partition(": robot ")
    if program:
        return Sentence(f"{words}:", style, label, f"robot {arguments}")
    return Sentence(text, style, label)
