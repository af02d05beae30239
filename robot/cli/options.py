"""Flags that several commands share. A parameter is named after the setting that it sets."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from robot.base.errors import RobotError

_NOT_SETTINGS = (
    "config",
    "sets",
    "out",
    "as_json",
    "resume",
    "trust_model",
    "export_images",
    "junit",
    "markdown",
    "jobs",
    "scheduler",
)


def user_values(
    context: typer.Context, skip: Collection[str] = (), **sections: Collection[str]
) -> dict[str, Any]:
    """What the command line says. Flags named in `sections` set a key of that section."""
    from robot.settings import layers

    given = {
        name: value
        for name, value in context.params.items()
        if name not in (*_NOT_SETTINGS, *skip) and value not in (None, (), [])
    }
    if "suite_file" in given:
        if "suite" in given:
            raise RobotError("Name the suite once: as the argument, or with --suite.")
        given["suite"] = given.pop("suite_file")
    places = {name: f"{section}.{name}" for section, names in sections.items() for name in names}
    flags = {places.get(name, name): value for name, value in given.items()}
    file, sets = context.params["config"], context.params["sets"] or ()
    # A command without the flag runs no code of the user's.
    trusted = context.params.get("trust_model", True)
    return layers.user_values(file, flags, sets, trusted, context.info_name)


def with_groups(command: Callable[..., int]) -> Callable[..., int]:
    """Put each group of flags in the place of the parameter that stands for it."""
    parameters, own = [], set()
    for parameter in inspect.signature(command).parameters.values():
        group = (get_args(parameter.annotation) or [None])[-1]
        if not isinstance(group, dict):
            parameters.append(parameter)
            own.add(parameter.name)
        for name, kind in group.items() if isinstance(group, dict) else []:
            default = False if get_args(kind)[0] is bool else None
            parameters.append(parameter.replace(name=name, annotation=kind, default=default))

    @functools.wraps(command)
    def expanded(**given: Any) -> int:
        return command(**{name: given[name] for name in own})

    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def flag(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False
    )


Text = str | None
Pair = tuple[float, float] | None

Model = Annotated[
    Text,
    flag(
        "Model",
        "PATH",
        "A .keras or .h5 file, module:function, or a name from 'robot list'. harden also takes "
        "an architecture, or a KerasHub preset as hf://OWNER/NAME, and trains it first. "
        "evaluate also takes a .tflite or .onnx file. "
        "Default: bundled LeNet-5.",
    ),
]
Weights = Annotated[Text, flag("Model", "PATH", "Weights to load into the model.")]
Imports = Annotated[
    list[str] | None,
    flag("Model", "MODULE", "A module with custom layers. Repeatable.", "--import"),
]
TrustModel = Annotated[
    bool, flag("Model", None, "Let the model or a settings file run code.", "--trust-model")
]
InputRange = Annotated[
    Pair,
    flag("Model", "LOW HIGH", "The pixel range that the model takes. Default: found by trial."),
]
Mean = Annotated[
    Text, flag("Model", "R,G,B", "Subtracted from the pixels, within the input range.")
]
Std = Annotated[Text, flag("Model", "R,G,B", "Divides the pixels, after the mean.")]
Preprocess = Annotated[Text, flag("Model", "MODULE:F", "A differentiable function, applied last.")]
ChannelOrder = Annotated[Text, flag("Model", "rgb|bgr", "The order that the model takes.")]

Data = Annotated[
    Text,
    flag(
        "Data", "PATH|NAME", "A file, a folder, or a name from 'robot list'. Default: MNIST sample."
    ),
]
ValidationData = Annotated[Text, flag("Data", "PATH", "The validation split, if it is separate.")]
TestData = Annotated[Text, flag("Data", "PATH", "The test split, if it is separate.")]
HeldOut = Annotated[
    bool | None,
    flag("Data", None, "Vouch that the model was not trained on these images.", "--held-out"),
]
Classes = Annotated[
    Text, flag("Data", "A,B,...", "The classes, in the order of the model's outputs.")
]
DataRange = Annotated[Pair, flag("Data", "LOW HIGH", "The stored values of black and white.")]
ImageSize = Annotated[
    Text, flag("Data", "HxW", "Resize the images to this; or have a preset's preprocessor do so.")
]
LabelColumn = Annotated[Text, flag("Data", "NAME", "A table's label column, by name or number.")]
Encoding = Annotated[Text, flag("Data", "NAME", "Of a table that is not Unicode, such as cp1251.")]
Transparency = Annotated[
    Text, flag("Data", "RULE", "drop (as Keras does), white, black, or mask: alpha is the image.")
]
Upright = Annotated[
    bool | None,
    flag("Data", None, "Decode files by Pillow, and turn them by their EXIF tag.", "--upright"),
]

Eps = Annotated[
    Text,
    flag(
        "Goal",
        "RADIUS",
        "On pixels in 0..1, as 0.3 or 8/255. Default: the model's or the data set's, else 8/255.",
    ),
]
Norm = Annotated[Text, flag("Goal", "linf|l2", "The norm of the radius. Default: linf.")]
Threat = Annotated[
    Text,
    flag(
        "Goal",
        "KIND=SIZE,...",
        "Natural changes in place of --eps, as rotate=30,shift=0.1. Also scale, brightness, "
        "contrast and blur.",
    ),
]

Seed = Annotated[int | None, flag("Run", "N", "The seed of every random choice. Default: 0.")]
Backend = Annotated[Text, flag("Run", "tensorflow|jax", "Default: KERAS_BACKEND, else tensorflow.")]
MixedPrecision = Annotated[
    bool | None,
    flag(
        "Method",
        None,
        "Fuzz and train in bfloat16; measure in float32. In harden, a trial decides.",
        "--mixed-precision/--no-mixed-precision",
    ),
]
ConfigFile = Annotated[Text, flag("Run", "PRESET|FILE", "Settings in YAML; flags override them.")]
Sets = Annotated[list[str] | None, flag("Run", "KEY=VALUE", "Any setting. Repeatable.", "--set")]
Json = Annotated[bool, flag("Run", None, "Print the result as one JSON object.", "--json")]
Samples = Annotated[int | None, flag("Data", "N", "Use a fixed random sample of this size.")]
Split = Annotated[Text, flag("Data", "NAME", "train, validation or test. Default: test.")]
Suite = Annotated[Text, flag("Data", "FILE", "A suite from 'robot fuzz', or from another tool.")]
SuiteRange = Annotated[Pair, flag("Data", "LOW HIGH", "Black and white in another tool's suite.")]
SuiteArgument = Annotated[
    Text, typer.Argument(metavar="[SUITE]", help="The same as --suite.", show_default=False)
]

Generator = Annotated[Text, flag("Method", "NAME", "What makes the tests. Default: fol-fuzz.")]
Selector = Annotated[
    Text,
    flag("Method", "NAME", "What chooses among them. Default: all in harden, else be-st."),
]
Protocol = Annotated[
    Text, flag("Method", "fresh|paper", "paper: each method, and the measure, as published.")
]
Peers = Annotated[
    list[str] | None,
    flag("Method", "PATH", "A model for deepxplore to disagree with. Repeatable.", "--peer-model"),
]
Rate = Annotated[float | None, flag("Method", "RATE", "Default: the highest that proves safe.")]
Unfreeze = Annotated[bool | None, flag("Method", None, "Train frozen layers too.", "--unfreeze")]

RunFolder = Annotated[
    Path | None, flag("Run", "DIR", "The run folder. Default: a new one under runs/.")
]
Resume = Annotated[bool, flag("Run", None, "Go on with --out, or the latest run.", "--resume")]
ExportImages = Annotated[
    Path | None, flag("Run", "DIR", "Write the tests as PNG files, and judge them as rounded.")
]

_FEEDING = {
    "imports": Imports,
    "trust_model": TrustModel,
    "input_range": InputRange,
    "mean": Mean,
    "std": Std,
    "preprocess": Preprocess,
    "channel_order": ChannelOrder,
}
FeedingFlags = Annotated[None, _FEEDING]
ModelFlags = Annotated[None, {"model": Model, "weights": Weights, **_FEEDING}]
SuiteFlags = Annotated[None, {"suite": Suite, "suite_range": SuiteRange}]
DataFlags = Annotated[
    None,
    {
        "data": Data,
        "validation_data": ValidationData,
        "test_data": TestData,
        "held_out": HeldOut,
        "classes": Classes,
        "data_range": DataRange,
        "image_size": ImageSize,
        "label_column": LabelColumn,
        "encoding": Encoding,
        "transparency": Transparency,
        "upright": Upright,
    },
]
WorkerFlags = Annotated[
    None,
    {
        "jobs": Annotated[int | None, flag("Run", "N", "Spread the work over N local workers.")],
        "scheduler": Annotated[Text, flag("Run", "ADDRESS", "Or over this Dask scheduler's.")],
    },
]
RunFlags = Annotated[
    None, {"backend": Backend, "seed": Seed, "config": ConfigFile, "sets": Sets, "as_json": Json}
]
