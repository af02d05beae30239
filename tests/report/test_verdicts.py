from types import SimpleNamespace

from robot.report import verdicts
from robot.report.verdicts import of_forecast
from robot.results.core import Forecast


def measured(*accuracies):
    classes = [
        SimpleNamespace(name=name, samples=100, clean_accuracy=accuracy)
        for name, accuracy in zip(("shirt", "bag"), accuracies, strict=True)
    ]
    return SimpleNamespace(classes=classes)


def test_a_class_that_was_given_up_is_named():
    warnings = verdicts.sacrificed_classes(measured(0.7, 0.99), measured(0.17, 0.8))
    assert warnings == [
        "Clean accuracy on class 'shirt' fell from 70.0% to 17.0% of its 100 test images."
    ]
    assert len(verdicts.sacrificed_classes(measured(0.7, 0.99), measured(0.17, 0.8), 0.15)) == 2


def test_a_forecast_speaks_of_smaller_radii_only_once_they_were_tried():
    assert "eighth" not in of_forecast(Forecast(round=4))
    assert "eighth of the range" in of_forecast(
        Forecast(round=4, tried_radii=True, attack="coarse-grid")
    )
