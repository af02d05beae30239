import numpy as np
import pytest

from robot import engine
from robot.bounds.prover import Prover


@pytest.fixture
def eagerly(monkeypatch):
    """Run the prover's kernels without tracing them, which takes far longer than a few calls."""

    def run(prover, kernel, *arguments):
        leaves = [
            engine.ops.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray | float) else leaf
            for leaf in engine.flatten(arguments)
        ]
        return kernel(prover.network, *engine.pack(arguments, leaves))

    monkeypatch.setattr(Prover, "_run", run)
