"""A document on the console. The verdict follows the tables, so that it stays on the screen."""

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from robot.report.document import Cell, Document, Sentence, Table, View
from robot.report.text import plain

_STYLES = {
    "good": "bold green",
    "neutral": "bold",
    "doubt": "bold yellow",
    "bad": "bold red",
    "warning": "yellow",
}


def render(console: Console, document: Document) -> None:
    document = document.seen_in(View.TERMINAL)
    # The more views show a table, the more it matters, and the nearer it stands to the verdict.
    for table in sorted(document.tables(), key=lambda table: len(table.views)):
        print_table(console, table)
    if document.verdict:
        console.line()
        for sentence in (*document.warnings, document.verdict, *document.advice):
            say(console, sentence)
    console.line(1 if document.closing else 0)
    for sentence in document.closing:
        say(console, sentence)


def print_table(console: Console, table: Table) -> None:
    is_dense = table.layout == "dense"
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=is_dense)
    for head in table.heads:
        grid.add_column(Text(plain(head)), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_cell, row))
    console.line()
    if table.title:
        say(console, Sentence(table.title, "neutral"))
    console.print(grid)
    console.line(1 if table.notes else 0)
    for note in table.notes:
        say(console, Sentence(note))


def _cell(cell: str | Cell) -> Text:
    is_part = isinstance(cell, Cell) and cell.style == "part"
    return Text(f"  {plain(cell)}" if is_part else plain(cell))


def say(console: Console, sentence: Sentence) -> None:
    """Print a sentence. Prose wraps on a terminal, but a path or a command stays whole to copy."""
    style = _STYLES.get(sentence.style, "")
    text = sentence.text if console.is_terminal else str(sentence)
    line = Text(plain(text), style)
    if sentence.label:
        line = Text.assemble((f"{sentence.label:<9} ", style or "bold"), plain(text))
    is_prose = console.is_terminal and text.count(" ") > 3 and max(map(len, text.split())) < 40
    console.print(line, soft_wrap=not is_prose)
    if sentence.command and console.is_terminal:
        console.print(Text(f"  {plain(sentence.command)}"), soft_wrap=True)
