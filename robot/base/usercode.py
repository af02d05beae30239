"""Import what the user names: `module`, `file.py`, or `module:object`."""

import functools
import importlib
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from robot.base.errors import RobotError, blame, suggest

_REFERENCE = re.compile(r"(?:[^\W\d][\w.]*|.+\.py):[^\W\d][\w.]*")


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def is_built_in(method: Any) -> bool:
    """Tell whether a method is built in. A plug-in that extends or wraps a built-in is not."""
    method = method.func if isinstance(method, functools.partial) else method
    return str(getattr(method, "__module__", "")).startswith("robot.")


def anchored(reference: str) -> str:
    """Name a module of the working folder by its file, so that it imports from anywhere."""
    module, name = reference.rsplit(":", 1) if is_reference(reference) else (reference, "")
    file = Path(os.path.expanduser(module if module.endswith(".py") else f"{module}.py"))
    if not os.path.isfile(file):
        return reference
    return f"{file.absolute()}:{name}" if name else str(file.absolute())


def import_module(name: str) -> ModuleType:
    file = Path(name) if name.endswith(".py") else None
    if file and not file.is_file():
        raise RobotError(f"The Python file {file} does not exist.")
    # The folder goes last, so that a stray file in it cannot shadow a library.
    if (folder := str(file.parent.absolute() if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    with blame(f"Importing {name} failed"):
        module = importlib.import_module(file.stem if file else name)
    if file and Path(module.__file__ or "").resolve() != file.resolve():
        raise RobotError(f"Another module is already named '{file.stem}'. Rename {file}.")
    return module


def import_object(reference: str) -> Any:
    if not is_reference(reference):
        raise RobotError(f"'{reference}' is not of the form module:name.")
    module_name, name = reference.rsplit(":", 1)
    module = import_module(module_name)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        raise RobotError(f"{module_name} has no '{name}'. {suggest(name, public)}") from None
