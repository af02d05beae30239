"""From YAML text, and from dotted keys, to nested values that mean what was typed."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import yaml

from robot.base.errors import RobotError
from robot.base.records import merged
from robot.base.setting_limits import MAX_DEPTH, MAX_VALUES
from robot.settings.schema import text_settings

Values = dict[str, Any]

_BY_NAME = ("generators", "selectors", "attacks")
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"settings are nested more than {MAX_DEPTH} levels deep, or contain themselves"


class _Loader(yaml.SafeLoader):
    """This loader stops at the limit on depth, before Python's own stack ends."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, _TOO_DEEP, self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def parse_yaml(text: bytes | str, source: str, key: str = "") -> Any:
    """Parse a whole file, or the value of one dotted `key`."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return root and loader.construct_document(_as_typed(root, key, 0, count()))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        has_two = "another document" in str(error.problem)
        problem = "a second document begins. Remove its '---'" if has_two else error.problem
        raise RobotError(f"{source}{line}: {problem}.") from None
    except yaml.YAMLError:
        raise RobotError(f"{source} is not YAML text. Save it as UTF-8.") from None
    except (ValueError, LookupError, AttributeError) as error:
        raise RobotError(f"{source} has a value that YAML cannot read: {error!s:.80}.") from None


def parse_value(key: str, text: str) -> Any:
    """Parse the value in `--set key=text`. A name is taken letter for letter, even a `#`."""
    is_yaml = text.strip() in ("", "~", "null") or text.lstrip().startswith(("[", "'", '"'))
    return text if _is_text(key) and not is_yaml else parse_yaml(text, f"--set {key}", key)


def _is_text(key: str) -> bool:
    return key.replace("-", "_") in (*text_settings(), "extends")


def _as_typed(node: yaml.Node, key: str, depth: int, visits: Iterator[int]) -> yaml.Node:
    """Copy a node without aliases, and without YAML 1.1's readings of `no`, `010` and `1:30`."""

    def refusal(problem: str, at: yaml.Node = node) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(None, None, problem, at.start_mark)

    if depth > MAX_DEPTH:
        raise refusal(_TOO_DEEP)
    if next(visits) > MAX_VALUES:
        raise refusal(f"with its aliases unfolded, it has more than {MAX_VALUES:,} values")
    if isinstance(node, yaml.SequenceNode):
        items = [_as_typed(item, key, depth + 1, visits) for item in node.value]
        for item in items if _is_text(key) else ():
            item.tag = _TAG + "str" if item.tag == _TAG + "null" else item.tag
        return yaml.SequenceNode(node.tag, items, node.start_mark)
    if isinstance(node, yaml.MappingNode):
        pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise refusal("a setting's name must be plain text", name)
            if name.value in pairs:
                raise refusal(f"'{name.value}' is set twice", name)
            is_merge = name.tag == _TAG + "merge"
            inner = key if is_merge else f"{key}.{name.value}".lstrip(".")
            text = name if is_merge else yaml.ScalarNode(_TAG + "str", name.value)
            pairs[name.value] = text, _as_typed(value, inner, depth + 1, visits)
        return yaml.MappingNode(node.tag, list(pairs.values()), node.start_mark)
    kind, typed = node.tag.removeprefix(_TAG), node.value
    is_number = kind in ("int", "float")
    if (_is_text(key) and (is_number or kind == "bool")) or kind in ("timestamp", "value"):
        kind = "str"
    elif is_number:
        kind = "str" if ":" in typed else kind
        typed = re.sub(r"^([-+]?)0+(?=\d)", r"\1", typed)
    tag = _TAG + kind if node.tag.startswith(_TAG) else node.tag
    return yaml.ScalarNode(tag, typed, node.start_mark)


def nested(values: Mapping[Any, Any], by_name: bool = False, depth: int = 0) -> Values:
    """Unfold dotted keys, and spell `max-rounds` as `max_rounds`. Names stay as they are."""
    if depth > MAX_DEPTH:
        raise RobotError(f"The {_TOO_DEEP}.")
    result: Values = {}
    for key, value in values.items():
        head, dot, rest = str(key).partition(".")
        if by_name and ":" in str(key):  # The dots of module:object are part of the name.
            module, _, tail = str(key).rpartition(":")
            head, dot, rest = tail.partition(".")
            head = f"{module}:{head}"
        head = head if by_name else head.replace("-", "_")
        inner = {rest: value} if dot else value
        if isinstance(inner, Mapping) and head == "class_weight" and not depth:
            inner = {str(name): weight for name, weight in inner.items()}  # Classes, not keys.
        elif isinstance(inner, Mapping):
            inner = nested(inner, head in _BY_NAME, depth + 1)
        if head in result and _overlap(result[head], inner):
            raise RobotError(f"'{key}' is set twice, in two spellings.")
        result[head] = merged(result[head], inner) if head in result else inner
    return result


def _overlap(one: Any, other: Any) -> bool:
    if not isinstance(one, Mapping) or not isinstance(other, Mapping):
        return True
    return any(_overlap(one[key], other[key]) for key in one.keys() & other.keys())
