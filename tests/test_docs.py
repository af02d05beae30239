"""The manual is the promise, so these tests run its commands and examples, page by page.

Tiny stand-ins take the place of the bundled models, the sample and the reader's own files, and
every budget is cut. A command that needs workers, or gives a published result, stops before the
work.
"""

import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import robot
from robot import cli
from robot.base.records import merged
from robot.commands.flags import COMMANDS
from robot.data import named
from robot.engine import keras
from robot.methods import registry
from robot.models import loading
from robot.settings import layers
from robot.settings.schema import Keys
from robot.subject.inputs import Inputs
from robot.threats import spelling
from robot.workers import Placement
from tests.helpers import ROOT, blobs, fragile_model
from tests.release.test_twin import fragile_file
from tests.test_promises import keys_of

DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(set(DOCS.glob("*.md")) - {DOCS / "architecture.md"})]
RECORDS = [ROOT / "models/README.md", *sorted(DOCS.glob("results/*.md"))]
PAGES = [*MANUAL, *RECORDS, DOCS / "architecture.md", ROOT / "CHANGELOG.md"]
GOES_ON_IN = {DOCS / "start.md": DOCS / "verdict.md"}
"""The second page uses the files that the first has made."""

BUDGETS = {
    "round_seeds": 64,
    "cycle_seeds": 64,
    "max_rounds": 1,
    "audit_samples": 50,
    "proof_seconds": 1,
    "train": {"epochs": 1},
    "clever": {"images": 1, "batches": 5, "batch_size": 2, "rivals": 1},
    "compare": {
        "seeds": 1,
        "checkpoints": 1,
        "cascade_samples": 0,
        "controls": False,
        "testing": {"share": 0},
    },
    "study": {
        "models": ["lenet5-mnist"],
        "designs": ["criteria"],
        "area_radii": 1,
        "contest": {"models": []},
        "criteria": {"generators": ["fgsm"], "suites": 1},
    },
}


def fenced(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for kind, code in fenced(page) if kind == language]


def shell_commands(code):
    lines = re.split(r"\n|&&", code.replace("\\\n", " "))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def robot_commands(language, code):
    if language == "yaml":  # These are the steps of a CI job.
        code = "\n".join(step["run"] for step in yaml.safe_load(code))
    for words in shell_commands(code):
        words = words[3:] if words[:3] == ["uv", "run", "--no-dev"] else words
        if words[0] == "robot":
            yield words[1:]


def write_folders(folder, size=None):
    for split in ("train", "test"):
        images, labels = blobs((20, 0, 20))[f"x_{split}"], np.repeat(range(3), 20)
        for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
            path, image = Path(folder, split, str(label), f"{number}.png"), Image.fromarray(pixels)
            path.parent.mkdir(parents=True, exist_ok=True)
            (image.resize(size).convert("RGB") if size else image).save(path)


def write_preset(folder):
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter(image_size=(8, 8), scale=1 / 255)
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    keras_hub.models.ResNetImageClassifier(backbone, 7, preprocessor).save_to_preset(folder)


def readers_variables():
    """Return the names that the Python examples take for granted."""
    names = {"robot": robot, "keras": keras, "model": fragile_model()}
    for key, values in blobs((20, 20, 20)).items():
        names[key] = values[..., None] / np.float32(255) if key.startswith("x") else values
    for name, split in (("train", "train"), ("validation", "val"), ("test", "test")):
        names[name] = names[f"x_{split}"], names[f"y_{split}"]
    return names | {"x_unseen": names["x_val"], "y_unseen": names["y_val"]}


@pytest.fixture
def _stand_ins(monkeypatch, tmp_path):
    fragile_model().save("my.keras")
    for name in ("live", *loading.BUNDLED_MODELS):
        shutil.copy("my.keras", f"{name}.keras")
    monkeypatch.setattr(loading, "bundled", lambda _: tmp_path)
    np.savez("sample.npz", **blobs((40, 20, 20)))
    read_file = named.read_file
    monkeypatch.setattr(named, "read_file", lambda _, asked: read_file(Path("sample.npz"), asked))
    write_folders("my_images")
    fragile_file()

    def with_cut_budgets(*arguments, user_values=layers.user_values):
        values = merged(user_values(*arguments), BUDGETS)
        budget = {"seconds": [0.01]} if values["compare"].get("seconds") else {"passes": [300]}
        values = merged(values, {"compare": budget})
        if values.get("image_size"):  # Only the preset is given a size, and it knows its range.
            return values | {"image_size": 8}
        return values | {"input_range": (0, 1)}  # No trial can tell the stand-in's range.

    monkeypatch.setattr(layers, "user_values", with_cut_budgets)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
    spelling._by_name.cache_clear()


class _WorkBeginsError(BaseException):
    pass


def check_without_working(arguments):
    def stop(*_, **__):
        raise _WorkBeginsError

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Inputs, "read_model"), (Inputs, "read_data"), (Placement, "workers")):
            patch.setattr(owner, name, stop)
        with pytest.raises(_WorkBeginsError):
            cli.run(arguments)


def run_command(arguments):
    for at, word in enumerate(arguments):
        if word.startswith("hf://"):
            write_preset("preset")
            write_folders("photos", (32, 32))
            arguments[at] = "preset"
        elif word == "jax":  # A process keeps the backend that it began with.
            arguments[at] = keras.backend.backend()
    assert cli.run(arguments) in (cli.DONE, cli.NOT_MET), shlex.join(arguments)


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if page not in GOES_ON_IN.values()], ids=lambda page: page.name
)
def test_the_commands_and_examples_of_a_page_run(page):
    for language, code in fenced(page) + (fenced(GOES_ON_IN[page]) if page in GOES_ON_IN else []):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            example = compile(code, page.name, "exec")
            if "SLURMCluster" not in code:
                exec(example, readers_variables())
        elif language in ("sh", "yaml"):
            for arguments in robot_commands(language, code):
                if "--jobs" in arguments:
                    check_without_working(arguments)
                else:
                    run_command(arguments)


@pytest.mark.parametrize("page", RECORDS, ids=lambda page: page.name)
def test_the_commands_behind_the_results_pass_every_check_before_the_work(page):
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    for code in blocks(page, "sh"):
        for arguments in robot_commands("sh", code):
            for flag, value in zip(["", *arguments], arguments, strict=False):
                if value.endswith(".h5") or (flag == "--model" and value.endswith(".keras")):
                    shutil.copy(ROOT / "models/lenet5-mnist.keras", value)
                elif flag == "--data" and value not in named.NAMES:
                    Path(value).mkdir(exist_ok=True)
            check_without_working(arguments)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_starts_with_a_command_and_its_output(page):
    languages = [kind for kind, code in fenced(page) if not code.startswith("# ")]
    assert languages[:2] == ["sh", "text"]


def test_the_first_command_installs_no_development_tools():
    assert blocks(MANUAL[0], "sh")[0].startswith("uv run --no-dev robot harden")


def test_the_scripts_and_extras_that_it_names_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    code = "\n".join(code for page in PAGES for code in blocks(page, "sh"))
    for script in re.findall(r"benchmarks/\S+", code):
        assert (ROOT / script).exists(), script
    extras = re.findall(r"'\.\[(.+?)\]'", "".join(page.read_text() for page in MANUAL))
    assert set(extras) == set(project["optional-dependencies"])


def test_the_flags_that_it_names_exist():
    known = {"--help", "--no-dev", "--nthreads", "--gres", "--logdir"}  # Four are not robot's.
    known |= {"--xla_gpu_enable_triton_gemm"}  # Nor is this.
    for command in COMMANDS.values():
        for name, (_, flag) in command.flags.items():
            known |= set((flag.spelling or f"--{name.replace('_', '-')}").split("/"))
    for page in MANUAL:
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", page.read_text())) <= known, page.name


def table_rows(page, heading):
    """Return, for each row of a section's table, the names in backticks in each of its cells.

    Names in parentheses are values, and are left out.
    """
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.*) \|$", re.sub(r" \(.*?\)", "", section), re.MULTILINE)[2:]
    return [[cell.split("`")[1::2] for cell in row.split(" | ")] for row in rows]


def test_the_json_keys_that_it_names_exist():
    results = {
        "harden": robot.Hardening,
        "evaluate": robot.Evaluation,
        "certify": robot.Certification,
        "compare": robot.Comparison,
        "export": robot.Exported,
    }
    for commands, keys in table_rows("gate.md", "JSON"):
        for command in set(commands or results) - {"before", "after"}:
            prefix = "after." if command == "harden" and "after" in commands else ""
            assert {prefix + key for key in keys} <= set(keys_of(results[command])), command


def test_the_options_that_it_names_exist():
    options = {
        option
        for kind in ("generator", "selector")
        for name in registry.catalogue(kind)
        for option in registry.resolve(kind, name, {})[1]
    }
    named_there = {name for _, names in table_rows("methods.md", "Options") for name in names}
    assert named_there <= options


def test_the_reference_lists_every_setting_once_with_its_default():
    entries = [entry for row in table_rows("reference.md", "Settings") for entry in row[0]]
    documented = [entry.partition("=")[::2] for entry in entries]
    keys = keys_of(Keys)
    sections = {key.rpartition(".")[0] for key in keys}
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\(([^)#]*)(#([^)]*))?\)", page.read_text()):
        if target.startswith("https:"):
            continue
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]*)", (ROOT / "README.md").read_text()))
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= linked


def test_the_architecture_page_has_the_layers_that_imports_are_held_to():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    layers = [layer.split(" | ") for layer in tools["importlinter"]["contracts"][0]["layers"]]
    rows = [row[0] for row in table_rows("architecture.md", "Layers")]
    assert [[Path(name).stem for name in row] for row in rows] == layers
    places = [row[-1] for row in table_rows("architecture.md", "Where a change goes")]
    for names in rows + places:
        assert all((ROOT / "robot" / name).exists() for name in names), names
