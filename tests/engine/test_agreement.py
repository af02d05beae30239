import os
import subprocess
import sys

import numpy as np
import pytest

from tests.engine.figures import figures
from tests.helpers import ROOT


@pytest.mark.slow
def test_jax_agrees_with_tensorflow(tmp_path):
    command = [sys.executable, "-m", "tests.engine.figures", tmp_path / "jax.npz"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "KERAS_BACKEND": "jax"}, check=True)
    with np.load("jax.npz") as on_jax:
        for name, expected in figures().items():
            np.testing.assert_allclose(on_jax[name], expected, 2e-3, 2e-3, err_msg=name)


def test_the_engine_cannot_change_once_keras_runs(command):
    status, result, _ = command("evaluate", "--backend", "jax")
    assert status == 2
    assert "already runs on tensorflow" in result["error"]
