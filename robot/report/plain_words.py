"""A result for a reader who knows no attack by name: what was tested, found, and not shown."""

from pathlib import PurePath
from typing import TypeAlias

from robot.evaluation.levels import GRADIENTS, level_of
from robot.results import Certification, Evaluation, Hardening, Measurement
from robot.results.release import Baseline
from robot.threats.spelling import read_threat

_Result: TypeAlias = Evaluation | Hardening | Certification


def summary(result: _Result) -> dict[str, str]:
    return {
        "What was tested": _tested(result),
        "What was found": _found(result),
        "What this does not show": _not_shown(result),
    }


def _measured(result: _Result) -> Measurement:
    return result.after if isinstance(result, Hardening) else result


def _allowed(result: _Result) -> str:
    if result.threat:
        return read_threat(result.threat).describe()
    if result.norm == "linf":
        share = f"{100 * (result.eps or 0):.3g}%"
        return f"a change to every pixel of up to {share} of the way from black to white"
    return (
        f"a change of total length {result.eps:.3g}, where turning one pixel from black to white "
        "has length 1"
    )


def _strongest(result: _Result) -> tuple[str, int, float, tuple[float, float]]:
    """The attack, the number of images, the robustness and its interval."""
    if not isinstance(result, Hardening):
        return result.attack, result.samples, result.robustness, result.interval
    if (audit := result.audit) and audit.interval and audit.robustness is not None:
        return "cascade", audit.samples, audit.robustness, audit.interval
    return result.after.attack, result.after.samples, result.after.robustness, result.after.interval


def _tested(result: _Result) -> str:
    if isinstance(result, Hardening):
        model, images = "The model was retrained, and then given", "that took no part in that"
    else:
        name = PurePath(result.understood["model"].rpartition(": ")[0]).name
        is_file = isinstance(result, Evaluation) and result.deployed
        model = f"The {'file' if is_file else 'model'} {name} was given"
        images = "from its training data" if result.split == "train" else "with known answers"
    proofs = " Where it found none, it tried to prove that there is none."
    return (
        f"{model} {_strongest(result)[1]:,} images {images}. For each, a program searched for a "
        f"version that the model gets wrong. It was allowed {_allowed(result)}."
    ) + proofs * bool(_measured(result).proof)


def _found(result: _Result) -> str:
    measured = _measured(result)
    _, _, robustness, (low, high) = _strongest(result)
    parts = [
        f"The model is right on {measured.clean_accuracy:.1%} of unchanged images. On "
        f"{robustness:.1%} it stayed right under this search; on other images like these, "
        f"expect {low:.0%} to {high:.0%}."
    ]
    if isinstance(result, Hardening):
        parts.append(f"Before retraining, that was at most {result.before.robustness:.1%}.")
    elif isinstance(result, Evaluation) and result.baseline:
        parts.append(_against(result.baseline))
    if proof := measured.proof:
        parts.append(f"On {proof.proved:.1%} it is proved that no allowed change can mislead it.")
    if count := len(result.requirements):
        missed = sum(not one.passed for one in result.requirements)
        if count == 1:
            parts.append(f"The requirement is {'not ' * missed}met.")
        elif missed:
            parts.append(f"Requirements not met: {missed} of {count}.")
        else:
            parts.append("Every requirement is met.")
    return " ".join(parts)


def _against(baseline: Baseline) -> str:
    clean, robust = baseline.clean_accuracy, baseline.robustness
    is_worse = baseline.is_worse(clean) or baseline.is_worse(robust) or baseline.lost_classes
    return (
        f"The model that it replaces has {clean.other:.1%} and {robust.other:.1%}, so the new one "
        + ("is worse, by more than chance explains." if is_worse else "is not shown to be worse.")
    )


def _not_shown(result: _Result) -> str:
    measured = _measured(result)
    level = level_of(_strongest(result)[0])
    parts = ["This is no proof: a better search may find more mistakes, and never fewer."]
    if measured.proof:
        parts = [
            f"On {measured.proof.undecided:.1%} of the images nothing is settled: a better search "
            "may find mistakes there."
        ] * bool(measured.proof.undecided)
        parts.append(
            "The proofs are for the Keras model in 32-bit arithmetic, not a converted file."
        )
    if not measured.reliable and level.label == measured.attack:
        parts.append("Checks show that this search did not work here, so do not rely on it.")
    elif level.opening.label == "queries":
        parts.append("This search could only ask the model for answers, which is the weaker test.")
    elif level.opening is GRADIENTS and not level.steps:
        parts.append("This search was a quick one, which often flatters by ten points or more.")
    if level.label == measured.attack and any(
        check.share for check in measured.checks if check.name == "better_gradient_attack"
    ):
        parts.append("A spot check with another search did find more.")
    if isinstance(result, Evaluation) and (old := result.baseline):
        loss = -min(old.clean_accuracy.interval[0], old.robustness.interval[0])
        if loss > old.tolerance and result.status == "met":
            parts.append(f"A real loss of up to {100 * loss:.1f} points is not ruled out.")
    if result.rests_on_a_guess:
        parts.append("How the model takes its input was partly guessed: see the warnings.")
    other = "deliberate noise" if result.threat else "tilt or blur"
    parts.append(
        f"It says nothing about larger changes, other kinds such as {other}, or images that "
        "differ from these."
    )
    return " ".join(parts)
