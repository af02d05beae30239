"""Flags that several commands share. A parameter is named after the setting that it sets."""

from typing import Annotated, Any

import typer

_NOT_SETTINGS = ("config", "sets", "out", "as_json", "resume", "trust_model", "context")


def settings_of(context: typer.Context) -> dict[str, Any]:
    """The flags that were given, by the name of their setting."""
    return {
        name: value
        for name, value in context.params.items()
        if name not in _NOT_SETTINGS and value not in (None, (), [])
    }


def flag(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False
    )


Text = str | None
Pair = tuple[float, float] | None

Model = Annotated[
    Text,
    flag("Model", "PATH", "A .keras or .h5 file, or module:function. Default: bundled LeNet-5."),
]
Weights = Annotated[Text, flag("Model", "PATH", "Weights to load into the model.")]
Imports = Annotated[
    list[str] | None,
    flag("Model", "MODULE", "A module with custom layers. Repeatable.", "--import"),
]
TrustModel = Annotated[
    bool, flag("Model", None, "Let the model file run code, as Lambda layers do.", "--trust-model")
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
Classes = Annotated[
    Text, flag("Data", "A,B,...", "The classes, in the order of the model's outputs.")
]
DataRange = Annotated[Pair, flag("Data", "LOW HIGH", "The stored values of black and white.")]
ImageSize = Annotated[Text, flag("Data", "HxW", "Resize the images to this.")]
LabelColumn = Annotated[Text, flag("Data", "NAME", "A CSV's label column, by name or number.")]

Eps = Annotated[
    Text,
    flag(
        "Goal", "RADIUS", "On pixels in 0..1, as 0.3 or 8/255. Default: the data set's, else 8/255."
    ),
]
Norm = Annotated[Text, flag("Goal", "linf|l2", "The norm of the radius. Default: linf.")]

Seed = Annotated[int | None, flag("Run", "N", "The seed of every random choice. Default: 0.")]
ConfigFile = Annotated[Text, flag("Run", "PRESET|FILE", "Settings in YAML; flags override them.")]
Sets = Annotated[list[str] | None, flag("Run", "KEY=VALUE", "Any setting. Repeatable.", "--set")]
Json = Annotated[bool, flag("Run", None, "Print the result as one JSON object.", "--json")]
