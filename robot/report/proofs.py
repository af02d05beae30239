"""The result of `certify` in words. A proof is never worded as an attack's figure."""

import math
from collections.abc import Iterator, Sequence

from robot.base.errors import amount, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.gate import Gate
from robot.report import verdicts
from robot.report.requirements import shortfall
from robot.results import Measurement
from robot.results.proofs import Bracket, ProvedRadius
from robot.results.release import Requirement
from robot.threats.threat import Threat

_WIDE_GAP = 0.2
"""More than this share of undecided images calls for an explanation."""


def requirements(bracket: Bracket, gate: Gate) -> tuple[Requirement, ...]:
    if gate.require is None:
        return ()
    fault = shortfall(gate, bracket.proved, bracket.samples, gate.require)
    demand = f"At least {share(gate.require)} proved"
    found = f"{bracket.proved:.1%} of {bracket.samples:,} images{fault}"
    passed = bracket.proved >= gate.require and not fault
    return (Requirement(name="proved", demand=demand, found=found, passed=passed),)


def verdict(
    measured: Measurement,
    threat: Threat,
    split: str,
    listed: Sequence[Requirement],
    gate: Gate,
    radius: ProvedRadius | None,
) -> str:
    stated, require = f"{verdicts.bracket(measured, threat, split)}.", gate.require
    if require is None:
        return stated
    outcome = "met:" if listed[0].passed else "not met:"
    if measured.proof and measured.proof.proved >= require and not listed[0].passed:
        outcome = f"not confirmed: it holds for {listed[0].found}."
    stated = f"Requirement of {share(require)} {outcome} {stated}"
    if radius and radius.eps:
        largest = threat.with_size(radius.eps).describe()
        hurried = "" if radius.is_finished else "; time ran out before a larger radius was settled"
        return f"{stated} A share of {share(require)} is proved up to {largest}{hurried}."
    if measured.clean_accuracy < require:
        return f"{stated} No radius meets it: clean accuracy is {measured.clean_accuracy:.1%}."
    hurried = "" if not radius or radius.is_finished else " before time ran out"
    return f"{stated} That share was proved at no radius{hurried}." if radius else stated


def advice(
    brackets: Sequence[Bracket], radius: ProvedRadius | None, seconds: float, require: float | None
) -> Iterator[str]:
    unfinished = max(one.unfinished for one in brackets)
    more = f"--proof-seconds {math.ceil(4 * seconds)}"
    more += ", or fewer --samples" if brackets[-1].samples > 2 * FEWEST_IMAGES else ""
    if unfinished:
        yield (
            f"Time ran out on {amount(unfinished, 'undecided image')}. More may be proved with "
            f"{more}."
        )
    elif radius and not radius.is_finished:
        yield f"Time ran out in the search for the largest radius. To finish it, pass {more}."
    last = brackets[-1]
    stays_undecided = last.undecided - last.unfinished / last.samples
    if stays_undecided > _WIDE_GAP or last.undecided > _WIDE_GAP > last.proved:
        yield (
            "Undecided is not broken. Unless this network was trained against bounds, it proves "
            "little at the radii that it resists. To train it so: robot harden --attack proof"
        )
        if require is None:
            yield "For the largest radius at which a share is proved, pass --require SHARE."
