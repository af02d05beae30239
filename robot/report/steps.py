"""The documents of the single steps that give no verdict: `fuzz`, `select`, `coverage`, `train`."""

from robot.base.errors import amount
from robot.report.common import path_lines
from robot.report.document import Cell, Document, Rows, Sentence, Table, View
from robot.report.text import percent
from robot.results import Coverage, Fuzzing, Selection, Training


def of_suite(result: Fuzzing | Selection) -> Document:
    rows: Rows = [("Failures", f"{result.failures:,}")]
    if (unrounded := result.failures_before_rounding) is not None:
        rows.append((Cell("before rounding to 8 bits", "part"), f"{unrounded:,}"))
    if result.seeds_broken is not None:
        rows.append(("Seeds broken", f"{result.seeds_broken:,}"))
    if isinstance(result, Selection):
        head = f"{result.selector} on {amount(result.available, 'test')}"
        rows.insert(0, ("Kept", f"{result.tests:,}"))
    else:
        head = f"{result.generator} on {amount(result.seeds, 'seed')}"
        rows.insert(0, ("Tests", f"{result.tests:,}"))
        rows.append((Cell("already wrong when clean", "part"), f"{result.seeds_already_wrong:,}"))
        rows.append(("Tests outside the ball", percent(result.outside_ball)))
        rows.append(("Tests a second", f"{result.tests_per_second:,.0f}"))
    table = Table("", (head, ""), rows, views=View.ALL)
    return Document(body=[table], closing=path_lines(result.paths))


def of_coverage(result: Coverage) -> Document:
    options = result.options
    meanings = {
        "nc": f"neurons above {options['threshold']:g}",
        "kmnc": f"sections of their range, {options['sections']:,} each",
        "nbc": "ends of their range passed",
        "snac": "upper ends passed",
        "tknc": f"neurons in their layer's top {options['top_k']}",
        "tknp": "patterns of those",
        "lsc": f"buckets of LSA, {options['lsa_floor']:g} to {options['lsa_bound']:g}",
        "dsc": f"buckets of DSA, 0 to {options['dsa_bound']:g}",
    }
    columns = {f"{result.samples:,} {result.source}": result.coverage}
    if result.seed_coverage:
        columns["Their seeds"] = result.seed_coverage
    rows = []
    for key, meaning in meanings.items():
        form = ",.0f" if key == "tknp" else ".1%"
        rows.append((key.upper(), meaning, *(format(one[key], form) for one in columns.values())))
    closing = [Sentence(f"{result.neurons:,} in {len(result.layers)} layers", label="Neurons")]
    for name, surprise in (("LSA", result.lsa), ("DSA", result.dsa)):
        median = "undefined" if surprise.median is None else f"{surprise.median:.3g}"
        text = f"median {median} in the layer {result.surprise_layer}"
        if surprise.out_of_range:
            text += f"; {surprise.out_of_range:,} outside the buckets"
        if surprise.undefined:
            text += f"; undefined for {surprise.undefined:,}"
        closing.append(Sentence(text, label=name))
    table = Table("", ("Criterion", "Counts", *columns), rows, views=View.ALL)
    return Document(body=[table], closing=closing)


def of_training(result: Training) -> Document:
    text = f"Clean accuracy {percent(result.clean_accuracy)} on {result.samples:,} test images."
    closing = [Sentence(text)]
    if "model" in result.paths:
        closing.append(Sentence(result.paths["model"], label="Model"))
    return Document(closing=closing)
