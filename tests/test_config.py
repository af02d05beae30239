from pathlib import Path

import pytest

from robot import RobotError
from robot.methods import registry
from robot.settings import files, layers
from robot.settings.resuming import resumed
from robot.threats.balls import Ball
from tests.helpers import flat


def resolved(file=None, sets=(), **flags):
    return layers.resolve(layers.user_values(file, flags, sets))


def config(*arguments, **flags):
    return flat(resolved(*arguments, **flags))


@pytest.mark.parametrize(
    ("flags", "threat", "drop"),
    [
        ({}, ("linf", 0.3), 0.05),
        ({"norm": "L2"}, ("l2", 2.0), 0.05),
        ({"data": "mine.npz"}, ("linf", 8 / 255), 0.05),
        ({"data": "mine.npz", "norm": "l2"}, ("l2", 0.5), 0.05),
        ({"eps": "8/255", "max_accuracy_drop": "10%"}, ("linf", 8 / 255), 0.1),
        ({"data": "fashion-mnist"}, ("linf", 0.1), 0.15),
        ({"data": "fashion-mnist", "protocol": "paper"}, ("linf", 0.3), 0.15),
        ({"file": "paper-cifar10"}, ("linf", 0.01), 0.15),
        ({"file": "paper-svhn"}, ("linf", 0.03), 0.1),
    ],
)
def test_defaults_follow_the_data(flags, threat, drop):
    assert (config(**flags).threat, config(**flags).max_accuracy_drop) == (Ball(*threat), drop)


@pytest.mark.parametrize("name", files.presets())
def test_every_preset_resolves(name):
    settings = config(name)
    generator, _ = registry.resolve(
        "generator", "fol-fuzz", settings.generators.get("fol-fuzz", {})
    )
    on_harden = dict.fromkeys(("harden", "study", "pgd-training", "fixed-corpus"), 0.0)
    on_harden |= dict.fromkeys(("mnist-best", "mnist-proved", "mnist-strided", "fashion-best"), 0.0)
    on_harden |= dict.fromkeys(
        ("harden-threat", "compare-threat", "harden-proof", "rq1-robust"), 0.0
    )
    on_harden |= {f"{c}-{kind}": 0.0 for c in ("harden", "compare") for kind in ("patch", "union")}
    on_harden |= dict.fromkeys(("unions", "unions-photographs"), 0.0)
    weight = {"compare": 1.0, **on_harden}.get(name, 0.1)
    published = (
        ("raw", "flips", 1.0) if settings.protocol == "paper" else ("steepest", "last", weight)
    )
    assert (generator.step_rule, generator.output, generator.fol_weight) == published


def test_set_beats_flags_which_beat_the_file_which_beats_the_preset():
    Path("my.yaml").write_text("extends: fashion-mnist\nmax-rounds: 5\nseed: 1\nkeep: 5e-1\n")
    settings = config("my.yaml", ["seed=3", "augment.flip=true"], seed=2, max_rounds=6)
    assert (settings.seed, settings.max_rounds, settings.keep) == (3, 6, 0.5)
    assert settings.augment.flip
    assert settings.threat.eps == 0.1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_names_paths_beside_itself(encoding):
    Path("job").mkdir()
    Path("job/données.npz").touch()
    Path("job/a.yaml").write_bytes("data: données.npz\r\ntarget: 70%\r\n".encode(encoding))
    settings = config("job/a.yaml")
    assert (settings.data, settings.target) == (str(Path("job/données.npz").absolute()), 0.7)


def test_a_local_folder_stands_in_for_the_data_set_of_its_name():
    Path("fashion-mnist/train").mkdir(parents=True)
    settings = config(data="fashion-mnist")
    assert (settings.data, settings.threat.eps) == (str(Path.cwd() / "fashion-mnist"), 0.1)
    Path("fashion-mnist/config.yaml").touch()
    assert config(data="fashion-mnist").data == "fashion-mnist"


def test_a_stored_recipe_does_not_outlive_its_protocol():
    for stored, other in (("fresh", "paper"), ("paper", "fresh")):
        Path("a.yaml").write_text(files.dump(resolved(protocol=stored, eps=0.2), "harden"))
        assert config("a.yaml", protocol=other) == config(protocol=other, eps=0.2)


def test_a_radius_does_not_outlive_its_norm():
    Path("a.yaml").write_text("eps: 0.1\n")
    assert config("a.yaml", norm="l2").threat == Ball("l2", 2.0)
    assert config("a.yaml", norm="inf").threat == Ball("linf", 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("targte: 0.5", "Unknown setting 'targte'. Did you mean 'target'?"),
        ("augment: {flipp: true}", "'augment.flipp'. Did you mean 'flip'?"),
        ("target: 60", "Did you mean 0.6, or 60%?"),
        ("eps: 8", "Did you mean 8/255?"),
        ("eps: -1", "radii of 0 or more"),
        ("eps: 1/0", "numbers such as"),
        ("eps: .nan", "numbers such as"),
        ("input_range: [1, 0]", "lowest value and then the highest"),
        ("max_rounds: many", "'many' for 'max_rounds'"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is set twice"),
        ("seed: [", "line 1"),
        ("- a", "key: value"),
        ("seed: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("trust_model: true", "cannot vouch"),
        ("extends: a.yaml", "extends itself"),
        ("eps: 0,1", "is 0,1 one number or two? Write 0.1"),
        ("eps: 0,1 0,2", "one number or two"),
        ("norm: l2\neps: 1,5", "Write 1.5"),
        ("std: 0,3081", "Write 0.3081"),
        ("eps: 1e999999999", "numbers such as"),
        ("eps: 1e-999999999", "numbers such as"),
        pytest.param("classes: " + "[" * 3000 + "]" * 3000, "more than 20 levels", id="deep"),
        pytest.param("? " + "a." * 3000 + "a\n: 1", "more than 20 levels", id="dotted"),
        ("train: &a {augment: *a}", "contain themselves"),
        pytest.param(
            "a0: &a0 [x,x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "more than 100,000 values",
            id="aliases",
        ),
        pytest.param("#" * 2**21, "exceeds 1 MiB", id="long"),
        ("extends: [" + "mnist," * 65 + "]", "more than 64 files"),
        ("batch_size: 1000000000", "'batch_size' is 1000000000, and its limit is 100,000"),
        ("clean_ratio: 1e9", "its limit is 100."),
        ("compare: {seeds: 1000000}", "'compare.seeds' is"),
        ("input_range: [0, 1e39]", "'input_range' is"),
        ("max_rounds: yes", "takes a number"),
        ("max_rounds: 1:30", "Bad value '1:30'"),
        ("max-rounds: 1\nmax_rounds: 2", "set twice"),
        ("classes: [[a], b]", "plain list"),
        ("encoding: klingon", "is unknown"),
        ("format_version: 99", "Upgrade robot"),
    ],
)
def test_bad_settings_are_named(text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(RobotError) as caught:
        config("a.yaml")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("classes: [no, yes]", "classes", ("no", "yes")),
        ("classes: (none), cat (big)", "classes", ("(none)", "cat (big)")),
        ("label_column: 1.10", "label_column", "1.10"),
        ("data: 2024-01-01", "data", "2024-01-01"),
        ("seed: 010", "seed", 10),
        ("audit: no", "audit", False),
        ("eps: 0,8/255", "eps", (0, 8 / 255)),
        ("eps: 0,0.1", "eps", (0, 0.1)),
        ("norm: l2\neps: 1,2", "eps", (1, 2)),
        ("input_range: 0,1", "input_range", (0, 1)),
        ("<<: {seed: 3}", "seed", 3),
    ],
)
def test_a_setting_means_what_was_typed(text, key, value):
    Path("a.yaml").write_text(text)
    assert getattr(config("a.yaml"), key) == value
    if text.startswith(key):
        assert getattr(config(sets=[text.replace(": ", "=")]), key) == value


def test_the_options_of_a_built_in_method_have_limits_too():
    with pytest.raises(RobotError, match=r"'generators.pgd.steps' is 1000000000"):
        registry.resolve("generator", "pgd", {"steps": 10**9})


def test_a_stored_configuration_reads_back_the_same():
    settings = resolved(
        "paper-cifar10", eps=0.01, mean="0.4,0.5,0.6", classes="no,yes", image_size="8x9"
    )
    Path("a.yaml").write_text(files.dump(settings, "harden"))
    assert resolved("a.yaml") == settings


def test_resuming_may_only_ask_for_more():
    stored = resolved(max_minutes=5).as_stored()
    more = {"target": 0.7, "max_rounds": 99, "max_minutes": 6, "attack": "strong", "seed": 0}
    assert resumed("harden", stored, more).recipe.target == 0.7
    for key, value in {"target": 0.5, "max_rounds": 1, "seed": 1, "selector": "zol"}.items():
        with pytest.raises(RobotError, match=f"cannot change {key}"):
            resumed("harden", stored, {key: value})


def test_a_stored_run_from_before_the_corpus_repeats_without_it(tmp_path):
    stored = tmp_path / "config.yaml"
    stored.write_text("command: harden\ngenerators: {fol-fuzz: {iterations: 3}}\n")
    config = flat(layers.resolve_for("harden", files.read_config(stored)))
    assert (config.corpus.seeds, config.averaging) == (0, 0)
    assert config.generators["fol-fuzz"]["objective"] == "eq8"


def test_the_paper_protocol_drops_the_recipe_of_a_stored_run_and_refuses_its_keys(tmp_path):
    stored = tmp_path / "config.yaml"
    stored.write_text(files.dump(layers.resolve_for("harden", {}), "harden"))
    config = layers.resolve_for("harden", layers.user_values(stored, {"protocol": "paper"})).recipe
    assert (config.corpus.seeds, config.averaging, config.batch_size) == (0, 0, 64)
    with pytest.raises(RobotError, match="without 'trades_weight'"):
        layers.resolve_for("harden", {"protocol": "paper", "trades_weight": 6})


def test_the_names_of_classes_with_weights_stay_as_they_are():
    Path("weights.yaml").write_text("class_weight: {007: 2, no: 3, st. bernard: 4}")
    values = layers.user_values("weights.yaml", {}, ["class_weight.t-shirt=5"])
    expected = ("007", 2), ("no", 3), ("st. bernard", 4), ("t-shirt", 5)
    assert layers.resolve(values).set_up.class_weight == expected


def test_a_budget_of_minutes_lifts_the_usual_limit_on_rounds():
    timed = layers.resolve_for("harden", {"max_minutes": 5})
    assert timed.recipe.max_rounds > 100 > layers.resolve_for("harden", {}).recipe.max_rounds
    assert layers.resolve_for("harden", {"max_minutes": 5, "max_rounds": 3}).recipe.max_rounds == 3
    assert resumed("harden", timed.as_stored(), {"max_rounds": 60}).recipe.max_rounds == 60


def test_an_older_runs_settings_do_not_take_on_newer_tuning():
    Path("old.yaml").write_text(
        "command: compare\nprotocol: fresh\ngenerators: {adapt: {}, n-fgsm: {}}"
    )
    old, new = (
        layers.resolve_for("compare", values).methods.generators
        for values in (files.read_config("old.yaml"), {})
    )
    for name, option in (("adapt", "visits"), ("n-fgsm", "noise")):
        assert old[name][option] == registry.resolve("generator", name, {})[1][option]
        assert old[name][option] != new[name][option]
