"""Paths in settings made absolute, so that a stored run works from any folder."""

import os
from pathlib import Path
from typing import Any

from robot.base import usercode
from robot.base.fields import IN_MEMORY
from robot.base.records import as_items
from robot.base.sharing import from_home
from robot.data import named
from robot.models.loading import BUNDLED_MODELS, is_architecture
from robot.settings.yaml_text import Values

_MODELS = ("model", "original", "source", "baseline", "baseline_source")
_PATHS = (*_MODELS, "weights", "data", "validation_data", "test_data", "suite")
_CODE = (
    *_MODELS, "preprocess", "baseline_preprocess", "generator", "selector", "optimizer",
    "augmentation",
)  # fmt: skip
_NOT_PATHS = (IN_MEMORY, *named.NAMES)


def anchored(values: Values, folder: Path) -> Values:
    """A relative path counts from `folder`, or else from the working folder."""
    values = dict(values)
    for key in {*_PATHS, *_CODE} & values.keys():
        value = values[key]
        if not isinstance(value, str | Path) or value in _NOT_PATHS:
            continue
        if key in _MODELS and (value in BUNDLED_MODELS or is_architecture(value)):
            continue
        if key in _MODELS and "://" in str(value):
            continue
        if key in _CODE and usercode.is_reference(str(value)):
            options = values.get(f"{key}s")
            values[key] = usercode.anchored(str(value))
            if isinstance(options, dict) and value in options:
                values[f"{key}s"] = {
                    values[key] if k == value else k: v for k, v in options.items()
                }
        elif key in _PATHS:
            path = Path(os.path.expanduser(value))
            places = list(filter(os.path.exists, (folder / path, path)))
            values[key] = str(places[0].absolute() if places else value)
    if isinstance(peers := values.get("peer_models"), list | tuple | str | Path):
        peers = [peers] if isinstance(peers, str | Path) else peers
        values["peer_models"] = [anchored({"model": peer}, folder)["model"] for peer in peers]
    if isinstance(study := values.get("study"), dict):
        values["study"] = _anchor_models(study, folder)
    if isinstance(imports := values.get("imports"), list | tuple | str):
        names = [imports] if isinstance(imports, str) else imports
        values["imports"] = [usercode.anchored(str(name)) for name in names]
    return values


def with_short_home(values: Values) -> Values:
    """Write `~` for the user's home folder, in the settings where `anchored` restores it."""
    keys = {*_PATHS, *_CODE, "imports", "peer_models"} - {"generator", "selector"}

    def shortened(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shortened, value))
        return from_home(value) if isinstance(value, str) else value

    return values | {key: shortened(values[key]) for key in keys & values.keys()}


def _anchor_models(section: Values, folder: Path) -> Values:
    """Anchor the models of the section `study`, and those of its designs."""
    section = {
        key: _anchor_models(value, folder) if isinstance(value, dict) else value
        for key, value in section.items()
    }
    if "models" in section:
        listed = as_items(section["models"])
        section["models"] = [anchored({"model": model}, folder)["model"] for model in listed]
    return section
