"""From YAML text, and from dotted keys, to nested values."""

from collections.abc import Mapping
from typing import Any

import yaml

from robot.errors import RobotError
from robot.records import merged

Values = dict[str, Any]

_BY_NAME = ("generators", "selectors", "attacks")


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, where YAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RobotError(f"{source}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError):
        raise RobotError(f"{source} is not YAML text. Save it as UTF-8.") from None


def nested(values: Mapping[Any, Any], by_name: bool = False) -> Values:
    """With dotted keys unfolded, and `max-rounds` spelled `max_rounds`. Names stay as they are."""
    result: Values = {}
    for key, value in values.items():
        head, dot, rest = str(key).partition(".")
        if by_name and ":" in str(key):  # The dots of module:object are part of the name.
            module, _, tail = str(key).rpartition(":")
            head, dot, rest = tail.partition(".")
            head = f"{module}:{head}"
        head = head if by_name else head.replace("-", "_")
        inner = {rest: value} if dot else value
        if isinstance(inner, Mapping):
            inner = nested(inner, by_name=head in _BY_NAME)
        result = merged(result, {head: inner})
    return result
