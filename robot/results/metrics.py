"""The metrics of `evaluate --metrics` and `study`, by name, and what retraining changed."""

from typing import TypeAlias

from robot.base.records import Record

Values: TypeAlias = dict[str, float | None]
"""The value of each metric by its name, or `None` where it is undefined."""

GROUPS = {
    "clever": {
        "clever_l1": "CLEVER, L1",
        "clever_l2": "CLEVER, L2",
        "clever_linf": "CLEVER, L-infinity",
    },
    "lipschitz": {"lipschitz": "Lipschitz bound, L-infinity"},
    "suite": {
        "mr": "MR: share of tests misclassified",
        "acac": "ACAC: confidence in the wrong class",
        "actc": "ACTC: confidence in the true class",
        "ald_l0": "ALD, L0: change over the image's own size",
        "ald_l2": "ALD, L2: change over the image's own size",
        "ald_linf": "ALD, L-infinity: change over the image's own size",
        "ass": "ASS: structural similarity",
        "psd": "PSD: change, weighted by flatness",
        "nte": "NTE: lead of the wrong class",
        "rgb": "RGB: share that outlasts a blur",
        "ric": "RIC: share that outlasts JPEG",
        "cc": "CC: seconds for each test",
    },
    "retraining": {
        "cav": "CAV: change in clean accuracy",
        "crr": "CRR: share fixed",
        "csr": "CSR: share broken",
        "ccv": "CCV: change in confidence",
        "cos": "COS: divergence of the outputs",
    },
}
LABELS = {name: label for group in GROUPS.values() for name, label in group.items()}


class Changes(Record):
    """What retraining did to the answers on clean images."""

    samples: int
    fixed: int
    broken: int
    cav: float
    crr: float
    csr: float
    ccv: float | None
    cos: float | None
    """These two are over the images that both models get right."""
