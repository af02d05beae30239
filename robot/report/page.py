"""What every HTML page shares. Pages are self-contained, and users' text in them stays text."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

from robot.base.errors import blame
from robot.base.sharing import shareable
from robot.report import verdicts
from robot.report.text import percent, plain
from robot.runs import rundir


def render(template: str, run: rundir.RunFolder, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robot.report", "."),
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
    environment.globals["hashes"] = _hashes
    with blame(f"{run / rundir.CONFIG} cannot be read"):
        settings = shareable((run / rundir.CONFIG).read_text(encoding="utf-8").splitlines())
    return environment.get_template(f"{template}.html.jinja").render(settings=settings, **values)


def _hashes(provenance: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """By title. A deployed file's weights have the hash of the file, which stands once."""
    for key, value in provenance.items():
        is_repeated = "weights" in key and value == provenance.get(key.replace("weights", "file"))
        if key.endswith("_sha256") and not is_repeated:
            title = "model " * key.startswith(("file", "weights")) + key.removesuffix("_sha256")
            yield title.replace("_", " ").capitalize(), value


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
