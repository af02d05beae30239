"""What every HTML page shares. Pages are self-contained, and users' text in them stays text."""

import base64
from typing import Any

import jinja2

from robot.base.errors import blame
from robot.reporting import verdicts
from robot.reporting.text import percent, plain
from robot.store import rundir


def render(template: str, run: rundir.RunFolder, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robot.reporting", "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else plain(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "span": lambda interval: verdicts.span(interval).replace(" ", "\N{NO-BREAK SPACE}"),
        "attack": verdicts.attack_name,
    }
    with blame(f"{run / rundir.CONFIG} cannot be read"):
        settings = (run / rundir.CONFIG).read_text(encoding="utf-8").splitlines()
    return environment.get_template(f"{template}.html.jinja").render(settings=settings, **values)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
