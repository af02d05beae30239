"""Every flag of the command line, and the commands that take it.

A flag is named after the setting that it sets, and `settings/schema.py` says which section holds
that. This module imports nothing heavy, so `--help` is instant.
"""

from typing import NamedTuple

from robot.report.formats import ON_REQUEST


class Flag(NamedTuple):
    value: str | None
    """What the help calls its value, which also gives its type. A switch has none."""
    help: str
    spelling: str | None = None
    """It is `--` and the setting's name, unless this says otherwise."""


PANELS: dict[str, dict[str, Flag]] = {
    "Goal": {
        "target": Flag("SHARE", "The robustness to reach: 0.6 or 60%. Default: 0.6."),
        "eps": Flag(
            "RADIUS",
            "On pixels in 0..1, as 0.3 or 8/255. Default: the model's or the data set's, else "
            "8/255.",
        ),
        "norm": Flag("linf|l2", "The norm of the radius. Default: linf."),
        "threat": Flag(
            "KIND=SIZE...",
            "In place of --eps: patch=0.05, occlusion, linf, l2, or natural changes that combine, "
            "as rotate=30,shift=0.1 (also scale, blur, hue, saturation, contrast, brightness and "
            "jpeg). Repeat it for a union. evaluate also takes all.",
        ),
        "attack": Flag("NAME", "standard (FGSM+PGD, the default), cascade or strong."),
        "max_accuracy_drop": Flag("SHARE", "The clean accuracy that may be lost. Default: 0.05."),
        "max_class_drop": Flag("SHARE", "The same for any one class. Default: no limit."),
        "round": Flag("N", "Write this round. Default: the run's result."),
        "blend": Flag("FACTOR", "Write this blend, as the run's report lists it."),
        "require": Flag("SHARE", "Exit with status 3 unless this robustness is shown."),
        "require_class": Flag("SHARE", "The same for every single class."),
        "confirm": Flag(
            None,
            "A requirement must hold with a margin for chance. Default: on.",
            "--confirm/--no-confirm",
        ),
    },
    "Model": {
        "model": Flag(
            "PATH",
            "A .keras, .h5 or .onnx file, module:function, or a name from 'robot list'. harden "
            "also takes an architecture, or a KerasHub preset as hf://OWNER/NAME, and trains it "
            "first. evaluate also takes a .tflite file. Default: bundled LeNet-5.",
        ),
        "weights": Flag("PATH", "Weights to load into the model."),
        "source": Flag("PATH", "A .tflite or .onnx --model's Keras model: what conversion cost."),
        "imports": Flag("MODULE...", "A module with custom layers. Repeatable.", "--import"),
        "trust_model": Flag(None, "Let the model or a settings file run code."),
        "input_range": Flag("LOW HIGH", "The model's pixel range. Default: found by trial."),
        "mean": Flag("R,G,B", "Subtracted from the pixels, within the input range."),
        "std": Flag("R,G,B", "Divides the pixels, after the mean."),
        "preprocess": Flag("MODULE:F", "A differentiable function, applied last."),
        "channel_order": Flag("rgb|bgr", "The order that the model takes."),
    },
    "Data": {
        "data": Flag(
            "PATH|NAME", "A file, a folder, or a name from 'robot list'. Default: MNIST sample."
        ),
        "validation_data": Flag("PATH", "The validation split, if it is separate."),
        "test_data": Flag("PATH", "The test split, if it is separate."),
        "held_out": Flag(None, "Vouch that the model was not trained on these images."),
        "classes": Flag("A,B,...", "The classes, in the order of the model's outputs."),
        "background": Flag("first|last", "The model's output that is no class of the data."),
        "data_range": Flag("LOW HIGH", "The stored values of black and white."),
        "image_size": Flag("HxW", "Resize the images, or have a preset's preprocessor do so."),
        "label_column": Flag("NAME", "A table's label column, by name or number."),
        "encoding": Flag("NAME", "The encoding of a table that is not Unicode, such as cp1251."),
        "transparency": Flag("RULE", "drop (as Keras does), white, black, or mask (alpha alone)."),
        "upright": Flag(None, "Decode files by Pillow, and turn them by their EXIF tag."),
        "split": Flag("NAME", "train, validation or test. Default: test."),
        "samples": Flag("N", "Use a fixed random sample of this size."),
        "suite": Flag("FILE", "A suite from 'robot fuzz', or from another tool."),
        "suite_range": Flag("LOW HIGH", "Black and white in another tool's suite."),
    },
    "Baseline": {
        "baseline": Flag("PATH", "Exit with status 3 if the model is surely worse than this one."),
        "tolerance": Flag("SHARE", "The loss against it that is accepted. Default: 0.01."),
        "baseline_source": Flag("PATH", "Its Keras model, if it is a deployed file."),
        "baseline_input_range": Flag("LOW HIGH", "Its own --input-range."),
        "baseline_mean": Flag("R,G,B", "Its own --mean."),
        "baseline_std": Flag("R,G,B", "Its own --std."),
        "baseline_preprocess": Flag("MODULE:F", "Its own --preprocess."),
        "baseline_channel_order": Flag("rgb|bgr", "Its own --channel-order."),
    },
    "Method": {
        "generator": Flag("NAME", "What makes the tests. Default: fol-fuzz."),
        "selector": Flag("NAME", "What chooses among them. Default: all in harden, else be-st."),
        "keep": Flag("SHARE", "How much to keep: 0.1 or 10%. Default: 10%."),
        "count": Flag("N", "How many tests to keep."),
        "protocol": Flag("fresh|paper", "paper runs each method, and the measure, as published."),
        "peer_models": Flag(
            "PATH...", "A model for deepxplore to disagree with. Repeatable.", "--peer-model"
        ),
        "architecture": Flag("NAME", "See 'robot list'. Default: lenet5."),
        "width": Flag("FACTOR", "Multiplies all filters and units. Default: 1."),
        "epochs": Flag("N", "Default: the data set's, else 10."),
        "learning_rate": Flag("RATE", "Default: one that suits the model."),
        "optimizer": Flag("NAME", "A Keras optimiser. Options: --set optimizer_options.KEY=VALUE."),
        "class_weight": Flag("A=W,...", "Weights for classes, or balanced."),
        "unfreeze": Flag(None, "Train frozen layers too."),
        "mixed_precision": Flag(
            None,
            "Fuzz and train in bfloat16; measure in float32. In harden, a trial decides.",
            "--mixed-precision/--no-mixed-precision",
        ),
    },
    "Metrics": {
        "corruptions": Flag(None, "Also average accuracy under common corruptions."),
        "metrics": Flag("[A,B,...]", "clever, lipschitz, suite, retraining, or names. Bare: all."),
        "original": Flag("PATH", "The model before retraining, to compare with."),
        "threshold": Flag("T", "The threshold of NC. Default: 0.5."),
        "sections": Flag("N", "The sections of KMNC. Default: 1,000."),
        "top_k": Flag("N", "The k of TKNC and TKNP. Default: 2."),
        "layer": Flag("NAME", "The layer for surprise. Default: the last hidden one."),
    },
    "Grid": {
        "methods": Flag(
            "G/S,...",
            "Pairs of generator and selector. Default: harden's, each fuzzer, DeepGini and PGD.",
        ),
        "generators": Flag("A,B,...", "Each is paired with each of --selectors, or with be-st."),
        "selectors": Flag("A,B,...", "Without --generators, for fol-fuzz, adapt and dlfuzz."),
        "passes": Flag("N,...", "Model passes for each cell. Default: 100,000."),
        "controls": Flag(
            None, "Add random selection and PGD training. Default: on.", "--controls/--no-controls"
        ),
        "models": Flag(
            "A,B,...",
            "Architectures to train, as NAME or NAME@WIDTH, and files of trained models. "
            "Default: lenet1,lenet4,lenet5.",
        ),
        "designs": Flag("A,B,...", "Default: drtest,growth,contest,criteria,hardening."),
        "correlation": Flag("NAME", "kendall (default), spearman or pearson."),
        "margin": Flag(
            "SHARE", "Methods that are surely nearer than this are equal. Default: 0.02."
        ),
        "seeds": Flag("N", "Repeats of every method. Default: 3."),
    },
    "Run": {
        "max_rounds": Flag("N", "The most rounds. Default: 30, unless --max-minutes."),
        "max_minutes": Flag("T", "The most minutes for the whole command."),
        "seconds": Flag("T", "Start no new batch of seeds after this long."),
        "proof_seconds": Flag("T", "For proofs, and again for the largest radius. Default: 300."),
        "audit": Flag(None, "Test the result with the cascade. Default: on.", "--audit/--no-audit"),
        "export": Flag(
            "[KIND,...]", "Write and measure tflite, tflite-int8 or onnx. Bare: a SavedModel."
        ),
        "format": Flag(
            "KIND", "keras, savedmodel, tflite, int8 or onnx. Default: by the suffix of --out."
        ),
        "out": Flag("DIR", "The run folder. Default: a new one under runs/."),
        "resume": Flag(None, "Go on with --out, or the latest run."),
        **{name: Flag("FILE", text) for name, text in ON_REQUEST.items()},
        "export_images": Flag("DIR", "Write the tests as PNG files, and judge them as rounded."),
        "jobs": Flag("N", "Spread the work over N local workers."),
        "scheduler": Flag("ADDRESS", "Spread it over this Dask scheduler's workers."),
        "backend": Flag("tensorflow|jax", "Default: KERAS_BACKEND, else tensorflow."),
        "seed": Flag("N", "The seed of every random choice. Default: 0."),
        "config": Flag("PRESET|FILE", "Settings in YAML; flags override them."),
        "sets": Flag("KEY=VALUE...", "Any setting. Repeatable.", "--set"),
        "as_json": Flag(None, "Print the result as one JSON object.", "--json"),
    },
}


class Command:
    """`names` lists its flags. `reworded` gives those whose help differs in this command."""

    def __init__(self, summary: str, names: str, **reworded: str | Flag) -> None:
        self.summary, taken = summary, {*names.split(), *_EVERYWHERE.split(), *reworded}
        self.flags: dict[str, tuple[str, Flag]] = {}
        for panel, flags in PANELS.items():
            for name in filter(taken.__contains__, flags):
                own = reworded.get(name, flags[name])
                self.flags[name] = (
                    panel,
                    flags[name]._replace(help=own) if isinstance(own, str) else own,
                )


_EVERYWHERE = (
    "data validation_data test_data held_out classes background data_range image_size label_column "
    "encoding transparency upright backend seed config sets as_json"
)
_FEEDING = "imports trust_model input_range mean std preprocess channel_order"
_MODEL = f"model weights {_FEEDING}"
_RETRAINS = "unfreeze mixed_precision"
_WORKERS = "jobs scheduler"
_REPORTS = " ".join(ON_REQUEST)
_SUITE = "suite suite_range"
_RADII = Flag("RADIUS,...", "On pixels in 0..1, as 0.3 or 8/255. Several give a curve.")
_REPORT = "Write the result and report.html here."

COMMANDS = {
    "harden": Command(
        "Fuzz, select and retrain until the model is robust enough.",
        f"target eps norm threat max_accuracy_drop max_class_drop {_MODEL} generator selector "
        f"protocol peer_models learning_rate optimizer class_weight {_RETRAINS} max_rounds "
        "max_minutes audit export out resume",
        eps="On pixels in 0..1, as 0.3 or 8/255; or auto, for the largest at which the goal holds. "
        "Default: the model's or the data set's, else 8/255.",
        attack="What the target must hold under: standard (FGSM+PGD, the default), cascade or "
        "strong; or proof, which trains against bounds until that share is proved.",
        confirm="Go on until the cascade confirms the target. Default: on.",
    ),
    "evaluate": Command(
        "Measure the robustness of a Keras, TFLite or ONNX model, alone or against a baseline.",
        f"norm threat require require_class confirm {_MODEL} source split samples {_SUITE} "
        f"{' '.join(PANELS['Baseline'])} corruptions metrics original {_REPORTS} "
        f"export_images {_WORKERS}",
        eps=_RADII,
        require=Flag(
            "[KIND=]SHARE...",
            "Exit with status 3 unless this robustness is shown. patch=0.6 is for one threat of a "
            "union. Repeatable.",
        ),
        attack="cascade (default), standard (FGSM+PGD), strong, queries, or one from 'robot list'.",
        out=_REPORT,
    ),
    "export": Command(
        "Write a point of a run, or a plain model, as the file that ships, and test that file.",
        f"round blend norm threat {_MODEL} format",
        model="A run folder of harden, or a Keras model as harden takes it.",
        max_accuracy_drop="Write the most robust point whose file loses at most this much.",
        eps="The radius to test at. Default: the run's or the model's, else 8/255.",
        attack="cascade (the default), standard (FGSM+PGD) or strong.",
        samples="Test images to attack. Default: 500, or fewer for a slow model.",
        out=Flag("FILE", "A new file. Default: model.keras, model-int8.tflite and so on."),
    ),
    "certify": Command(
        "Prove on which images no attack within the radius can succeed.",
        f"norm confirm {_MODEL} split samples proof_seconds {_REPORTS}",
        eps=_RADII,
        attack="What breaks images: standard, cascade (the default) or strong.",
        samples="Images to prove. Default: 1,000.",
        require="Exit with status 3 if less than this is proved.",
        out=_REPORT,
    ),
    "compare": Command(
        "Compare generators and selectors at an equal budget.",
        f"eps norm threat {_MODEL} protocol peer_models learning_rate {_RETRAINS} methods "
        f"generators selectors passes controls seeds margin out resume {_WORKERS}",
        attack="standard (FGSM+PGD, and the cascade beside it), cascade or strong.",
        max_minutes="Add seeds where the ranking is open, for up to this long.",
        split="test, or validation for tuning. Default: test.",
        samples="Images to measure on. Default: 2,000.",
        keep=Flag("SHARE,...", "What the selectors keep. Default: 80%."),
        seconds=Flag("T,...", "A budget in seconds for each cell, in place of --passes."),
    ),
    "study": Command(
        "Test whether coverage, or FOL, predicts the robustness of a set of models.",
        f"eps norm {_FEEDING} {_RETRAINS} models designs correlation out resume {_WORKERS}",
        attack="standard (FGSM+PGD, the default) or cascade.",
        split="test or validation. Default: test.",
        samples="Images to measure on. Default: 1,000.",
        seeds="Runs of every model. Default: 1.",
    ),
    "fuzz": Command(
        "Make a suite of tests.",
        f"eps norm {_MODEL} generator protocol peer_models seconds export_images {_WORKERS}",
        split="Where seeds come from. Default: train.",
        samples="How many seeds. Default: 1,000.",
        out=Flag("FILE", "A new .npz file. Default: suite.npz."),
    ),
    "select": Command(
        "Cut a suite down to its most useful tests.",
        f"{_MODEL} {_SUITE} selector keep count export_images",
        out=Flag("FILE", "A new .npz file. Default: selected.npz."),
    ),
    "retrain": Command(
        "Train a model on its data and a suite, as the RobOT paper does.",
        f"eps norm {_MODEL} samples {_SUITE} learning_rate {_RETRAINS}",
        epochs="Epochs over the data and the suite. Default: 10.",
        out=Flag("FILE", "A new .keras file. Default: retrained.keras."),
    ),
    "coverage": Command(
        "Measure the neuron coverage and surprise of a data set or a suite.",
        f"{_MODEL} split samples {_SUITE} threshold sections top_k layer",
    ),
    "train": Command(
        "Train an ordinary model, which takes pixels in 0..1.",
        "architecture width epochs mixed_precision",
        learning_rate="Adam's rate. Default: 0.001.",
        out=Flag("FILE", "A new .keras file. Default: ARCHITECTURE.keras."),
    ),
}
