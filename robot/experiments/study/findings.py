"""The verdict of a study: which correlations it shows, and what it leaves in doubt."""

from collections.abc import Sequence

from robot.base.errors import amount
from robot.experiments.study.analyses import ATTACKED, Row
from robot.metrics.criteria import CRITERIA
from robot.results.study import Analysis, Correlation

_OF_COVERAGE = ("drtest-values", "drtest-changes", "drtest-gains")
_LARGE_GAP = 0.1
_FEW_RUNS = 6
_MORE_RUNS = "Add --models, or --seeds of an architecture."


def verdict(analyses: Sequence[Analysis], runs: int) -> str:
    by_name = {analysis.name: analysis.correlations for analysis in analyses}
    if not any(one.p is not None for found in by_name.values() for one in found):
        if not any(one.coefficient is not None for found in by_name.values() for one in found):
            if by_name:
                return "No correlation is defined: that takes 3 observations that vary."
            return "These designs give figures, and nothing to correlate."
        return f"No correlation can be tested: that takes 3 runs with variation. {_MORE_RUNS}"
    sentences = []
    coverage = [
        one
        for name in _OF_COVERAGE
        for one in by_name.get(name, ())
        if one.x.split("_")[0] in CRITERIA and one.y.startswith(ATTACKED) and one.p is not None
    ]
    if coverage:
        rising, falling = (
            sum(one.is_significant and sign * (one.coefficient or 0) > 0 for one in coverage)
            for sign in (1, -1)
        )
        sentences.append(
            f"Of {len(coverage)} pairings of coverage with robustness under a fresh attack, "
            f"{rising} are shown to correlate positively and {falling} negatively."
        )
    sentences += _of_growth(by_name.get("growth", ()))
    for name, where in (
        ("hardening-within", "along a hardening run"),
        ("hardening-last", "among hardened models"),
    ):
        of_fol = [one for one in by_name.get(name, ()) if one.x == "fol" and one.p is not None]
        sentences += [f"{where.capitalize()}, {_of_fol(one)}." for one in of_fol[:1]]
    found = sum(one.is_significant for pairs in by_name.values() for one in pairs)
    text = " ".join(sentences) or f"{found} pairs correlate."
    if runs < _FEW_RUNS:
        text += f" So few runs can hide even a strong relation. {_MORE_RUNS}"
    return f"Over {amount(runs, 'run')}: {text[0].lower()}{text[1:]}"


def _of_growth(pairs: Sequence[Correlation]) -> list[str]:
    """State coverage's best coefficient beside that of the number of tests, which drives it."""
    of_area = [one for one in pairs if one.y == "robustness_area" and one.coefficient is not None]
    shown = [one for one in of_area if one.x in CRITERIA and one.is_significant]
    counts = [one for one in of_area if one.x == "tests"]
    if not shown or not counts:
        return []
    best = max(shown, key=lambda one: abs(one.coefficient or 0))
    return [
        f"As a training set grows, coverage follows robustness at up to {best.coefficient:+.2f}, "
        f"and the bare number of tests at {counts[0].coefficient:+.2f}."
    ]


def _of_fol(found: Correlation) -> str:
    assert found.coefficient is not None
    what = "robustness" if found.y == "robustness" else "mean robustness over the radii"
    if not found.is_significant:
        return f"FOL is not shown to follow {what} ({found.coefficient:+.2f})"
    moves = "falls" if found.coefficient < 0 else "rises"
    return f"FOL {moves} as {what} rises ({found.coefficient:+.2f})"


def doubts(rows: Sequence[Row]) -> list[str]:
    """Say where a stronger attack takes much of a hardened model's robustness."""
    lines = []
    for row in rows:
        standard, strong = (row.values.get(f"audit_{kind}") for kind in ("standard", "strong"))
        if standard is not None and strong is not None and standard - strong > _LARGE_GAP + 1e-9:
            lines.append(
                f"Stronger attacks take the hardened {row.model} (seed {row.seed}) from "
                f"{standard:.0%} to {strong:.0%}, so FGSM+PGD overstates its robustness."
            )
    return lines
