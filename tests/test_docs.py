"""The manual, held to the product."""

import re
import shlex
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest

from robot import cli
from robot.subject.inputs import Inputs
from robot.workers import Placement
from tests.helpers import BUNDLED, ROOT

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell_commands():
    for page in PAGES:
        for block in blocks(page, "sh"):
            for line in re.split(r"\n|&&", block.replace("\\\n", " ")):
                if words := shlex.split(line, comments=True):
                    yield page.name, words


def robot_commands():
    for page, words in shell_commands():
        words = words[3:] if words[:3] == ["uv", "run", "--no-dev"] else words
        if words[0] == "robot" and "best-noise" not in words:  # test_plugins installs that one.
            yield pytest.param(words[1:], id=f"{page}: {' '.join(words[1:4])}")


class _WorkBeginsError(BaseException):
    pass


@pytest.mark.parametrize("arguments", list(robot_commands()))
def test_each_command_passes_every_check_before_the_work(arguments, monkeypatch, capsys, request):
    def stop(*_, **__):
        raise _WorkBeginsError

    for owner, name in ((Inputs, "read_model"), (Inputs, "read_data"), (Placement, "workers")):
        monkeypatch.setattr(owner, name, stop)
    monkeypatch.setattr("robot.engine.prefer", lambda *_: None)
    monkeypatch.setattr("robot.runs.rundir.existing_run", stop)
    monkeypatch.setattr("robot.runs.rundir.latest_run", stop)
    monkeypatch.setattr("robot.commands.suites.open_suite", stop)
    for code in blocks(ROOT / "docs/extend.md", "python"):
        if not code.startswith("# "):  # Only the plug-ins begin with a file's name.
            continue
        Path(name := code.split()[1]).write_text(code)
        request.addfinalizer(partial(sys.modules.pop, name.removesuffix(".py"), None))
    for flag, value in zip(["", *arguments], arguments, strict=False):
        for name in value.split(","):
            if flag != "--out" and name.endswith((".keras", ".h5", ".tflite")):
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_bytes(b"" if name.endswith(".tflite") else BUNDLED.read_bytes())
        if flag == "--data" and value not in ("mnist", "fashion-mnist", "cifar10", "svhn"):
            Path(value).mkdir()
    with pytest.raises(_WorkBeginsError):
        pytest.fail(f"status {cli.run(arguments)}: {capsys.readouterr().err}")


def test_the_first_command_installs_no_development_tools():
    assert next(shell_commands())[1][:4] == ["uv", "run", "--no-dev", "robot"]


def test_the_scripts_and_extras_that_it_names_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    words = [word for _, command in shell_commands() for word in command]
    assert all((ROOT / word).exists() for word in words if word.startswith("benchmarks/"))
    named = {
        one for word in words for part in re.findall(r"\[(.+)\]", word) for one in part.split(",")
    }
    assert named == set(extras)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_compiles(page):
    for target, _, anchor in re.findall(r"\]\(([^)#]*)(#([^)]*))?\)", page.read_text()):
        if target.startswith("https:"):
            continue
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"
    for code in blocks(page, "python"):
        compile(code, page.name, "exec")


def documented_settings():
    """(key, default as written) from the first column of the reference's table of settings."""
    section = (ROOT / "docs/reference.md").read_text().split("\n## Settings\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [entry.partition("=")[::2] for cell in cells for entry in cell.split("`")[1::2]]


def test_the_reference_lists_every_setting_once_with_its_default():
    import yaml

    from robot.settings.schema import Keys
    from tests.test_promises import keys_of

    keys = keys_of(Keys)
    sections = {key.rpartition(".")[0] for key in keys}
    documented = documented_settings()
    assert sorted(key for key, _ in documented) == sorted(set(keys) - sections)

    defaults = Keys().model_dump(mode="json")
    for key, text in documented:
        default = defaults
        for part in key.split("."):
            default = default[part]
        if not text:
            assert default in (None, [], {}), key
        elif fraction := re.fullmatch(r"(\d+)/(\d+)", text):
            assert default == int(fraction[1]) / int(fraction[2]), key
        else:
            assert default == yaml.safe_load(text), key


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]*)", (ROOT / "README.md").read_text()))
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= linked


def test_the_architecture_page_has_the_layers_that_imports_are_held_to():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    layers = [layer.split(" | ") for layer in tools["importlinter"]["contracts"][0]["layers"]]
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert [re.findall(r"`(\w+)(?:/|\.py)`", row) for row in rows[: len(layers)]] == layers
    assert all((ROOT / "robot" / name).exists() for row in rows for name in row.split("`")[1::2])
