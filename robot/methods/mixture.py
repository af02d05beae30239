"""The generator for a union, which holds one for each kind of threat. `UnionCorpus` runs it."""

from typing import ClassVar, Literal

from robot.base.records import Record
from robot.methods.attacks.natural import WorstOfK
from robot.methods.attacks.patch import PatchPGD
from robot.methods.fuzzers.fol_fuzz import FolFuzz
from robot.methods.suite import Generator
from robot.threats.threat import Threat


class Mixture(Record):
    """For several threats: most seeds go to the one that is furthest behind."""

    recipe: ClassVar[str] = "union"

    rule: Literal["behind", "lot", "worst"] = "behind"
    """With `lot`, each seed draws its threat with equal odds. With `worst`, each seed is searched
    anew under every threat, and keeps the test with the highest loss: MAX, of Tramer and Boneh
    (NeurIPS 2019)."""
    pixels: FolFuzz = FolFuzz(
        objective="log-odds", fol_weight=0.0, iterations=1, step_size=1.2, paced="squared",
        jitter=False, feedback="update",
    )  # fmt: skip
    patch: PatchPGD = PatchPGD()
    changes: WorstOfK = WorstOfK(k=3, overshoot=0.6, resume=False)

    def generator_for(self, part: Threat) -> Generator:
        generators: dict[str, Generator] = {"pixels": self.pixels, "patch": self.patch}
        return generators.get(part.recipe, self.changes)
