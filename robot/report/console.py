"""Progress on standard error: a live bar on a terminal, plain lines anywhere else."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from robot.base.errors import amount
from robot.report.text import percent, plain
from robot.report.verdicts import attack_name, of_forecast
from robot.results import Round
from robot.results.events import (
    Advanced,
    Confirmed,
    Event,
    Forecasted,
    Notice,
    Passes,
    RoundFinished,
    Stage,
    Understood,
)

_QUIET_SECONDS = 10
"""Without a terminal, the longest that a stage runs before a line says how it is going."""
_SETBACKS = {
    "collapse": "The model collapsed towards a constant answer",
    "nan_loss": "The loss became NaN",
    "pgd_fall": "Accuracy under attack fell suddenly",
}


def say(console: Console, text: str, style: str = "", label: str = "") -> None:
    """Prose wraps between words on a terminal. A path or a command stays whole, for copying."""
    words, program, arguments = text.partition(": robot ")
    if program and console.is_terminal:
        say(console, f"{words}:", style, label)
        console.print(Text(plain(f"  robot {arguments}")), soft_wrap=True)
        return
    is_prose = console.is_terminal and text.count(" ") > 3 and max(map(len, text.split())) < 40
    line = Text.assemble((label, style or "bold"), (plain(text), "" if label else style))
    console.print(line, soft_wrap=not is_prose)


class ConsoleProgress:
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[suffix]}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._is_live = self.console.is_interactive or self.console.is_jupyter
        self._task: TaskID | None = None
        self._stage = Stage("")
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._is_live:
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Understood(lines):
                for label, text in lines.items():
                    self._say(text, label=f"{label.capitalize():<9} ")
            case Notice(text, is_warning):
                self._say(text, *(("yellow", "Warning   ") if is_warning else ()))
            case Stage():
                self._begin(event)
            case Advanced(done) if self._task is not None:
                self._bar.update(self._task, completed=done)
                self._heartbeat()
            case Passes(images) if self._task is not None:
                self._bar.advance(self._task, images if self._stage.counts_passes else 0)
                self._heartbeat()
            case RoundFinished(report):
                self._say(round_line(report), label=f"Round {report.round:<4}")
                if report.tests_outside:
                    outside = percent(report.tests_outside / report.tests_made)
                    self._say(f"          {outside} of its tests lie outside the ball")
                if report.setback:
                    text = f"{_SETBACKS[report.setback]}: back to the best round, more gently."
                    self._say(text, "yellow", "Warning   ")
            case Confirmed(report):
                self._confirmed(report)
            case Forecasted(forecast):
                self._say(of_forecast(forecast), label="Forecast  ")

    def _say(self, text: str, style: str = "", label: str = "") -> None:
        self._last_line = time.monotonic()
        say(self.console, text, style, label)

    def _begin(self, stage: Stage) -> None:
        if self._task is not None:
            self._bar.remove_task(self._task)
        self._stage, self._task = (
            stage,
            self._bar.add_task(
                plain(stage.name), total=stage.total, suffix="left" if stage.total else ""
            ),
        )
        if self._is_live:
            self._bar.start()

    def _heartbeat(self) -> None:
        if not self._is_live and time.monotonic() - self._last_line > _QUIET_SECONDS:
            task = self._bar.tasks[0]
            if (task.elapsed or 0) < _QUIET_SECONDS / 3:
                return
            left = f", up to {task.time_remaining:.0f} s left" if task.time_remaining else ""
            self._say(
                f"          {task.description}"
                + (f": {task.percentage:.0f}%{left}" if task.total else "")
            )

    def _confirmed(self, report: Round) -> None:
        check = report.cascade or report.confirmation
        if check and not check.reliable:
            text = f"The figure of round {report.round} does not count: it fails the self-checks."
            self._say(text, "yellow", "Warning   ")
        elif check := report.stronger_check:
            self._say(
                f"          {attack_name(check.attack)} on {check.samples:,} images: "
                f"{'' if check.passed else 'at most '}{percent(check.robustness)}, lower bound "
                f"{percent(check.lower_bound)}: {'' if check.passed else 'not '}confirmed"
            )


def round_line(report: Round) -> str:
    parts = f"FGSM {percent(report.fgsm_accuracy):>5}, PGD {percent(report.pgd_accuracy):>5}"
    line = (
        f"clean {percent(report.clean_accuracy):>5}  robust {percent(report.robustness):>5} "
        f"({'coarse grid' if report.pgd_accuracy is None else parts})  "
    )
    if report.proved is None:
        line += f"frozen {percent(report.frozen_accuracy):>5}"
    else:
        line += f"proved {percent(report.proved):>5}"
    deeper = f", searching {amount(report.extra_steps, 'step')} deeper" * bool(report.extra_steps)
    return f"{line} {report.seconds:3.0f} s{deeper}" if report.round else line
