"""A selector gets copies, so it cannot change a test."""

import numpy as np
import pytest

from robot.methods.attacks.gradient import FGSM
from robot.methods.generators import make_suite
from robot.methods.selectors import select
from robot.threats.balls import Ball
from tests.helpers import linear, rng, smooth_model, wrap

pytestmark = pytest.mark.core
THREAT = Ball("l2", 0.5)


def test_a_selector_that_writes_to_the_suite_changes_no_test():
    def careless(suite, n, rng):
        suite.tests[:], suite.labels[:] = 7, 7
        return np.arange(n)

    case = linear(2)
    task = wrap(smooth_model()), case.images, case.labels, THREAT, rng(), None
    suite = make_suite(FGSM(), *task)
    known = np.array(suite.tests[:5])
    chosen = select(careless, suite, 5, rng())
    np.testing.assert_array_equal(np.asarray(chosen.tests), known)
    np.testing.assert_array_equal(chosen.labels, case.labels[:5])
