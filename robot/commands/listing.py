"""`robot list`."""

import json

from rich.console import Console

from robot.data import named
from robot.evaluation.levels import LEVELS, PROOF, QUERIES
from robot.methods import registry
from robot.models.architectures import ARCHITECTURES
from robot.models.loading import BUNDLED_MODELS
from robot.report.document import Table
from robot.report.formats.terminal import print_table
from robot.settings.files import presets


def print_names(as_json: bool) -> None:
    def summaries(group: str) -> dict[str, str]:
        found = presets((group,)).items()
        return {name: path.read_text().splitlines()[0].lstrip("# ") for name, path in found}

    sections = {
        "generators": registry.catalogue("generator"),
        "selectors": registry.catalogue("selector"),
        "attacks": {level.name: level.summary for level in (*LEVELS.values(), QUERIES, PROOF)}
        | registry.catalogue("attack"),
        "data": {named.SAMPLE: "14,000 images of MNIST, bundled."}
        | dict.fromkeys(named.DOWNLOADS, "Downloaded on first use."),
        "models": BUNDLED_MODELS,
        "architectures": {name: one.summary for name, one in ARCHITECTURES.items()},
        "presets": summaries("."),
        "published": summaries("published"),
    }
    if as_json:
        print(json.dumps(sections, indent=2))
        return
    for title, entries in sections.items():
        print_table(Console(), Table("", (title.capitalize(), ""), list(entries.items())))
