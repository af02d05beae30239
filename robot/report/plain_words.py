"""A result for a reader who knows no attack by name: what was tested, found, and not shown."""

from collections.abc import Iterator

from robot.evaluation.levels import GRADIENTS, level_of
from robot.report.document import Sentence
from robot.report.verdicts import threat_of
from robot.results import Certification, Evaluation, Hardening, Measurement
from robot.threats.threat import Threat

_Result = Evaluation | Hardening | Certification


def opening(result: _Result, measured: Measurement) -> list[Sentence]:
    """Write the three paragraphs that open a report."""
    strongest = measured
    if isinstance(result, Hardening) and (audit := result.audit) and audit.interval:
        figures = audit.model_dump(include={"samples", "robustness", "interval"})
        strongest = strongest.but(attack="cascade", **figures)
    paragraphs = {
        "What was tested": _tested(result, strongest),
        "What was found": _found(result, strongest),
        "What this does not show": _not_shown(result, strongest, strongest is measured),
    }
    return [Sentence(" ".join(texts), label=label) for label, texts in paragraphs.items()]


def _tested(result: _Result, strongest: Measurement) -> Iterator[str]:
    images = f"{strongest.samples:,} images"
    if isinstance(result, Hardening):
        yield f"The model was retrained, and then given {images} that took no part in that."
    else:
        model = "The file" if isinstance(result, Evaluation) and result.deployed else "The model"
        origin = "from its training data" if result.split == "train" else "with known answers"
        yield f"{model} was given {images} {origin}."
    yield "For each, a program searched for a version that the model gets wrong. It was allowed"
    *first, last = map(_allowed, threat_of(result).parts)
    yield f"any one of these: {'; '.join(first)}; or {last}." if first else f"{last}."
    if strongest.proof:
        yield "Where it found none, it tried to prove that there is none."


def _allowed(threat: Threat) -> str:
    if not threat.ball:
        return threat.describe()
    if threat.ball.norm == "linf":
        share = f"{100 * threat.eps:.3g}%"
        return f"a change to every pixel of up to {share} of the way from black to white"
    unit = "turning one pixel from black to white has length 1"
    return f"a change of total length {threat.eps:.3g}, where {unit}"


def _found(result: _Result, strongest: Measurement) -> Iterator[str]:
    low, high = strongest.interval
    yield (
        f"The model is right on {strongest.clean_accuracy:.1%} of unchanged images. On "
        f"{strongest.robustness:.1%} it stayed right under this search; on other images like "
        f"these, expect {low:.0%} to {high:.0%}."
    )
    if isinstance(result, Hardening):
        yield f"Before retraining, that was at most {result.before.robustness:.1%}."
    elif isinstance(result, Evaluation) and (old := result.baseline):
        clean, robust = old.clean_accuracy, old.robustness
        yield f"The model that it replaces has {clean.other:.1%} and {robust.other:.1%}, so the new"
        if old.is_worse(clean) or old.is_worse(robust) or old.lost_classes:
            yield "one is worse, by more than chance explains."
        else:
            yield "one is not shown to be worse."
    if proof := strongest.proof:
        yield f"On {proof.proved:.1%} it is proved that no allowed change can mislead it."
    count, missed = len(result.requirements), sum(not one.passed for one in result.requirements)
    if count == 1:
        yield "The requirement is not met." if missed else "The requirement is met."
    elif missed:
        yield f"Requirements not met: {missed} of {count}."
    elif count:
        yield "Every requirement is met."


def _not_shown(result: _Result, strongest: Measurement, is_checked: bool) -> Iterator[str]:
    level = level_of(strongest.attack)
    if proof := strongest.proof:
        if proof.undecided:
            unsettled = f"On {proof.undecided:.1%} of the images nothing is settled"
            yield f"{unsettled}: a better search may find mistakes there."
        yield "The proofs are for the Keras model in 32-bit arithmetic, not a converted file."
    else:
        yield "This is no proof: a better search may find more mistakes, and never fewer."
    if is_checked and not strongest.reliable:
        yield "Checks show that this search did not work here, so do not rely on it."
    elif level.opening.label == "queries":
        yield "This search could only ask the model for answers, which is the weaker test."
    elif level.opening is GRADIENTS and not level.steps:
        yield "This search was a quick one, which often flatters by ten points or more."
    if is_checked and any(c.share for c in strongest.checks if c.name == "better_gradient_attack"):
        yield "A spot check with another search did find more."
    if isinstance(result, Evaluation) and (old := result.baseline):
        loss = -min(old.clean_accuracy.interval[0], old.robustness.interval[0])
        if loss > old.tolerance and result.status == "met":
            yield f"A real loss of up to {100 * loss:.1f} points is not ruled out."
    if result.rests_on_a_guess:
        yield "How the model takes its input was partly guessed: see the warnings."
    other = (
        f"other kinds such as {'tilt or blur' if threat_of(result).ball else 'deliberate noise'}"
    )
    other = "other kinds, two threats in one image" if strongest.threats else other
    yield f"It says nothing about larger changes, {other}, or images that differ from these."
