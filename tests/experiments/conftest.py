import pytest

from robot.report.drawing import Chart


@pytest.fixture(autouse=True)
def _undrawn(request, monkeypatch):
    """Only the tests of a command's files lay out its charts."""
    if "its_files" not in request.node.name:
        monkeypatch.setattr(Chart, "svg", b"")
        monkeypatch.setattr(Chart, "files", lambda _: {"svg": b""})
