"""Surprise adequacy (Kim et al., ICSE 2019), from one layer's activations: its traces.

Classes are always predicted ones. A trace whose class has no reference to compare with gets NaN.
"""

from typing import Any

import numpy as np

from robot.base.records import Array

_LEAST_VARIANCE = 1e-5
_MOST_NEURONS = 300
_DISTANCES_PER_BLOCK = 2_000_000


class LikelihoodSurprise:
    """LSA: minus the log density under a Gaussian kernel estimate of the class's traces."""

    def __init__(self, traces: Array, classes: Array) -> None:
        groups = {int(one): traces[classes == one].astype(np.float64) for one in np.unique(classes)}
        groups = {one: group for one, group in groups.items() if len(group) > 1}
        spread = np.min([group.var(axis=0) for group in groups.values()] or [[0]], axis=0)
        widest = np.argsort(-spread, kind="stable")[:_MOST_NEURONS]
        self.kept = np.sort(widest[spread[widest] >= _LEAST_VARIANCE])
        """Only these neurons count, which vary within every class."""
        self._densities = {
            one: _density(group[:, self.kept]) for one, group in groups.items() if len(self.kept)
        }

    def __call__(self, traces: Array, classes: Array) -> Array:
        surprise = np.full(len(traces), np.nan)
        for one, (axes, estimate) in self._densities.items():
            if (members := classes == one).any():
                surprise[members] = -estimate.logpdf(axes @ traces[members][:, self.kept].T)
        return surprise


def _density(traces: Array) -> tuple[Array, Any]:
    """Return the axes on which the traces spread, and a density along them alone."""
    from scipy.stats import gaussian_kde

    _, spreads, axes = np.linalg.svd(traces - traces.mean(axis=0), full_matrices=False)
    axes = axes[spreads > 1e-5 * spreads[0]][: len(traces) - 1]
    return axes, gaussian_kde(axes @ traces.T)


def distance_surprise(known: Array, known_classes: Array, traces: Array, classes: Array) -> Array:
    """DSA: the distance to the nearest trace of the class, over that trace's to any other class."""
    known, surprise = known.astype(np.float64), np.full(len(traces), np.nan)
    for one in np.intersect1d(classes, known_classes):
        if len(others := known[known_classes != one]):
            points = traces[classes == one].astype(np.float64)
            nearest, within = _nearest(points, known[known_classes == one])
            _, across = _nearest(nearest, others)
            with np.errstate(divide="ignore", invalid="ignore"):
                surprise[classes == one] = np.where(within > 0, within / across, 0)
    return surprise


def _nearest(points: Array, among: Array) -> tuple[Array, Array]:
    """Return for each point the nearest of `among` and its distance."""
    squares = np.square(among).sum(axis=1)
    blocks = np.array_split(points, len(points) * len(among) // _DISTANCES_PER_BLOCK + 1)
    found = among[np.concatenate([(squares - 2 * b @ among.T).argmin(axis=1) for b in blocks])]
    return found, np.linalg.norm(points - found, axis=1)
