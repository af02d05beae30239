import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import robot
from robot.engine import keras
from robot.methods.attacks.gradient import FGSM
from tests.helpers import blobs, fragile_model

FLAGS = ["--learning-rate", 0.05, "--set", "compare.checkpoints=2", "--input-range", 0, 1]
HOSTILE = "=<b>$\\x$\x1b[31m"

pytestmark = pytest.mark.usefixtures("_no_short_searches")


def compare(generators, selectors="random", **settings):
    usual = {"eps": 0.1, "learning_rate": 0.05, "input_range": (0, 1), "verbose": False}
    usual |= {"seeds": 1, "controls": False, "checkpoints": 1, "out": "run"}
    usual |= {"compare.testing.share": 0, "cascade_samples": 0}
    return robot.compare(fragile_model(), blobs(), generators, selectors, **usual | settings)


def test_a_comparison_leaves_its_result_and_its_files(command, toy):
    grid = ["--generators", "deephunter", "--selectors", "random", "--seeds", 2, "--passes", 12000]
    grid += ["--set", "compare.testing.selectors=[coverage]"]
    status, result, shown = command("compare", *toy, *FLAGS, *grid, "--out", "run")
    hunter, control = result["rows"]
    assert (status, result["before"]["robustness"]) == (0, 0)
    assert (control["generator"], control["selector"], control["control"]) == ("pgd", "all", True)
    assert control["robustness"] > 0.9
    assert (hunter["leaves_ball"], control["leaves_ball"], control["outside_ball"]) == (
        True,
        False,
        0,
    )
    assert "deephunter/random *" in shown
    assert "too small to be equal. It gave deephunter/random 4 of the 10" in result["verdict"]
    assert 0 < control["seeds_broken"] <= 360
    assert "feedback decided nothing for deephunter/random." in result["warnings"][-1]
    for cell in result["cells"]:
        assert 12000 <= cell["work"]["passes_spent"] < 16000
        assert [point["done"] for point in cell["curve"]] == [0.5, 1]

    cell = result["cells"][1]
    again = command("evaluate", *toy, "--model", Path("run", cell["model"]))[1]
    assert again["robustness"] == cell["figures"]["robustness"]
    with Path("run/rows.csv").open() as rows:
        assert float(list(csv.DictReader(rows))[1]["robustness"]) == control["robustness"]
    assert result["decided_by"] == "cascade_robustness"
    assert 0 < control["cascade_robustness"] <= control["standard_robustness"]
    assert control["standard_robustness"] == control["robustness"]
    assert len(result["testing"]["rows"]) == 2 * (2 + 2)
    assert result["testing"]["hardened_by"] == "pgd/all, seed 0"

    runs = ["deephunter + random", "pgd + all"]
    assert sorted(path.name for path in Path("run/tensorboard").iterdir()) == [*runs, "testing"]
    for run in runs:
        board = EventAccumulator(f"run/tensorboard/{run}").Reload()
        for section in ("seed 0", "seed 1", "mean of the seeds"):
            events = board.Scalars(f"hardening, {section}/robustness under FGSM+PGD")
            assert [event.step for event in events] == [0, 50, 100]
    stored = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert (
        metadata.parse_session_start_info_plugin_data(stored).hparams["generator"].string_value
        == "pgd"
    )
    figure = f"{100 * control['cascade_robustness']:.1f}"
    assert all(figure in Path(result["paths"][kind]).read_text() for kind in ("latex", "markdown"))
    assert Path("run/figures/seeds-broken-hardened-model.pdf").exists()
    page = Path("run/report.html").read_bytes()
    Path("run/report.html").unlink()
    assert command("report", "run")[0] == 0
    assert Path("run/report.html").read_bytes() == page

    assert "cannot change eps" in command("compare", "--resume", "--out", "run", "--eps", 0.2)[2]
    change = ["--set", "generators.pgd.steps=9"]
    assert "generators.pgd.steps" in command("compare", "--resume", "--out", "run", *change)[2]
    assert "no run of robot harden" in command("harden", "--resume", "--out", "run")[2]


class Spy:
    def __init__(self, fail_at=None, error=ValueError):
        self.radii, self.fail_at, self.error = [], fail_at, error

    def generate(self, classifier, seeds, labels, threat, rng):
        self.radii.append(threat.eps)
        if len(self.radii) == self.fail_at:
            raise self.error(HOSTILE)
        return FGSM().generate(classifier, seeds, labels, threat, rng)


class Costly(Spy):
    def generate(self, classifier, seeds, labels, threat, rng):
        classifier.predict(seeds.repeat(5, axis=0))
        return super().generate(classifier, seeds, labels, threat, rng)


class Watcher(Costly):
    """It notes how many points of its own curve TensorBoard holds."""

    def __init__(self):
        super().__init__()
        self.points = set()

    def generate(self, *task):
        if (run := Path("run/tensorboard/costly + random")).exists():
            tag = "hardening, seed 0/clean accuracy"
            self.points.add(len(EventAccumulator(str(run)).Reload().Scalars(tag)))
        return super().generate(*task)


def test_the_ramp_takes_the_same_share_of_every_budget_and_the_board_follows_a_cell():
    cheap, costly = Spy(), Watcher()
    compare({"cheap": cheap, "costly": costly}, passes=40_000, ramp_share=0.5, checkpoints=3)
    assert costly.points == {2, 3}
    assert len(cheap.radii) == pytest.approx(2 * len(costly.radii), abs=3)
    for spy in (cheap, costly):
        del spy.radii[0]  # The cycle that compiles.
        assert spy.radii[0] == pytest.approx(0.02)
        assert np.mean(np.array(spy.radii) < 0.1) == pytest.approx(0.5, abs=0.03)


def test_failures_and_interrupts_lose_nothing_and_change_nothing():
    def attempt(first, second, **settings):
        generators = {"first": first, "second": second, HOSTILE: Spy(2, SystemExit)}
        return compare(generators, passes=1500, **settings)

    with pytest.raises(KeyboardInterrupt, match="robot compare --resume --out run"):
        attempt(Spy(), Spy(2, KeyboardInterrupt))
    [finished] = Path("run/cells").glob("*/result.json")
    stamp = finished.stat().st_mtime_ns
    resumed = attempt(Spy(), Spy(), resume=True, seeds=2)
    assert (finished.stat().st_mtime_ns, resumed.status) == (stamp, "incomplete")
    assert [row.failed for row in resumed.rows] == [0, 0, 1]
    page = Path("run/report.html").read_text()
    assert "SystemExit" in page
    assert "<b>" not in page
    assert "\x1b" not in page
    assert "=\\<b\\>\\$" in Path("run/tables.md").read_text()
    assert r"=\textless{}b\textgreater{}\$\textbackslash{}x\$" in Path("run/tables.tex").read_text()
    assert "\n'=<b>" in Path("run/cells.csv").read_text()

    # These cells meet neither an interrupt nor a failure, and run in another order.
    whole = compare({"second": Spy(), "first": Spy()}, passes=1500, out="whole", seeds=2)

    def untimed(one):
        return one.figures, [point.but(seconds=None) for point in one.curve]

    outcomes = {one.cell: untimed(one) for one in resumed.cells}
    assert whole.status == "done"
    assert all(outcomes[one.cell] == untimed(one) for one in whole.cells)
    first, other_seed = (keras.saving.load_model(f"whole/{whole.cells[at].model}") for at in (0, 2))
    assert (first.get_weights()[0] != other_seed.get_weights()[0]).any()


def test_under_paper_selectors_share_one_pool_of_failures():
    spy = Spy()
    result = compare(
        {"spy": spy}, "deepgini,all", protocol="paper", keep="1%,10%", epochs=2,
        replay="pgd", replay_seeds=50,
    )  # fmt: skip
    assert len(spy.radii) == 1 + 3
    assert [(row.tests_made, row.tests_kept) for row in result.rows] == [
        (360, 4),
        (360, 36),
        (360, 360),
    ]
    assert result.before.replay == {"pgd": 0}
    assert result.rows[2].replay["pgd"] > 0.9
    assert result.winner is None
    assert "says nothing about a new attack" in result.advice[-1]


def test_a_budget_in_seconds_is_spent_in_full_and_a_wider_radius_counts_as_the_ball():
    wider = {"radius_factor": 1.5, "corpus": {"seeds": 0}}
    [cell] = compare({"fgsm@fresh": {"random_start": True}}, seconds=0.1, **wider).cells
    assert cell.work.seconds_spent >= 0.1
    assert cell.work.outside_ball == 0


def test_plug_ins_keep_to_their_share_and_resume_from_any_folder(command, toy, monkeypatch):
    Path("greedy_plug.py").write_text("def more(suite, n, rng):\n    return range(len(suite))\n")
    grid = ["--generators", "fgsm", "--selectors", "greedy_plug:more", "--seeds", 1, "--passes", 10]
    grid += ["--set", "compare.testing.selectors=[]", "--set", "compare.testing.criteria=[]"]
    status, result, _ = command("compare", *toy, *FLAGS, *grid, "--no-controls", "--out", "run")
    assert (status, result["cells"][0]["error"]) == (
        1,
        "greedy_plug:more kept 128 tests, but may keep 103.",
    )
    assert [row["model"] for row in result["testing"]["rows"]] == ["original"] * 2
    assert any("leaves out the hardened model" in line for line in result["warnings"])
    sys.path.remove(str(Path.cwd()))
    del sys.modules["greedy_plug"]
    monkeypatch.chdir("run")
    assert (
        command("compare", "--resume", "--out", ".", "--trust-model")[1]["cells"] == result["cells"]
    )


@pytest.mark.usefixtures("_weak_standard_attacks")
def test_the_cascade_stands_beside_fgsm_and_pgd_and_robustness_keeps_its_meaning():
    settings = {"passes": 500, "eps": 0.05, "learning_rate": 1e-4}
    beside = compare("fgsm", cascade_samples=400, **settings)
    strong = compare("fgsm", attack="cascade", out="alone", **settings)
    assert (beside.attack, strong.attack) == ("fgsm+pgd", "cascade")
    [row], [alone] = beside.rows, strong.rows
    assert row.cascade_robustness == alone.robustness < 0.2
    assert row.robustness == alone.standard_robustness > 0.6
    assert not row.reliable


def test_feedback_changes_the_weights():
    variants = {"fol-fuzz": {}, "fol-fuzz@xi": {"xi": 1000}}
    result = compare(variants, "all", passes=6000, **{"corpus.seeds": 128})
    first, second = (
        keras.saving.load_model(Path("run", c.model)).get_weights() for c in result.cells
    )
    assert not np.array_equal(first[0], second[0])
    assert result.rows[0].dropped_by_feedback > result.rows[1].dropped_by_feedback == 0


def test_testing_resumes_with_the_same_hardened_model_which_has_fewer_failures():
    settings = {"passes": 12_000, "compare.testing.share": 0.1, "compare.testing.selectors": []}
    first = compare("pgd@plain", "all", **settings).testing
    original, hardened = (row.figures for row in first.rows)
    assert original["seeds_broken"] == original["seeds"] > 5 * hardened["seeds_broken"]
    stamps = {path: path.stat().st_mtime_ns for path in Path("run/testing").glob("*/result.json")}
    later = compare("pgd@plain", "all", methods="pgd/all", resume=True, **settings).testing
    assert (len(stamps), len(later.cells), later.cells[1::2]) == (2, 4, first.cells)
    assert later.hardened_by == first.hardened_by
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
