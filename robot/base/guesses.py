"""How a doubtful guess about the user's model or data is worded, and how it reaches the verdict."""

from collections.abc import Iterable, Sequence
from typing import Any, Self


class Doubt(str):
    """A warning that robot guessed, and that another answer is about as likely."""

    about: str
    rivals: Sequence[tuple[str, dict[str, Any]]] = ()
    """The other answers, each as flags and as settings, if they can all be listed."""

    @classmethod
    def of(cls, about: str, guess: str, rival: str, remedy: str) -> Self:
        """`about` names what was guessed; the others are sentences without their full stops."""
        doubt = cls(f"{guess}. {rival}. {remedy}.")
        doubt.about = about
        return doubt

    def reworded(self, text: str) -> Self:
        doubt = type(self)(text)
        doubt.about, doubt.rivals = self.about, self.rivals
        return doubt


def concerning(subject: str, warning: str) -> str:
    """Lead the warning with the model that it is about. A doubt stays a doubt."""
    text = f"{subject}: {warning}"
    return warning.reworded(text) if isinstance(warning, Doubt) else text


def about_doubts(warnings: Iterable[str]) -> str | None:
    """Return the sentence that ends a verdict if some of the `warnings` are doubts."""
    topics = " and ".join(dict.fromkeys(one.about for one in warnings if isinstance(one, Doubt)))
    return f"This rests on a guess about {topics}: see the warnings." if topics else None
