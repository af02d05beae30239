"""Metrics as plain functions. An undefined value is `None`, or NaN within an array."""

from robot.metrics.attack import acac, actc, cc, mr, nte, rgb, ric
from robot.metrics.clever_score import clever
from robot.metrics.defence import cav, ccv, cos, crr, csr
from robot.metrics.distortion import ald, ass, psd
from robot.metrics.lipschitz_bound import lipschitz
from robot.metrics.prioritisation import apfd

__all__ = [
    "acac", "actc", "ald", "apfd", "ass", "cav", "cc", "ccv", "clever", "cos", "crr", "csr",
    "lipschitz", "mr", "nte", "psd", "rgb", "ric",
]  # fmt: skip
