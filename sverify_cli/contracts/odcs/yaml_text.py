"""YAML 1.2, as far as JSON could say the same."""

import io
import re
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import SafeRepresenter

from sverify_cli.errors import InvalidContract

_MOST_VALUES = 1_000_000
# What a reader of YAML 1.1 takes for text as well.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off)\Z)[a-z_].*", re.IGNORECASE)


class Digits(float):
    """A number that prints as it was written, since a bound may have more digits than a float."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


class _Whole(int):
    """An integer that prints as it was written, since 01 in a list of codes stands for that text."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Constructor(SafeConstructor):
    def whole(self, node: Any) -> Any:
        if "_" in node.value:  # Only YAML 1.1 takes 1_000 for a number.
            return node.value
        if not re.fullmatch(r"[-+]?[0-9]+", node.value):
            return self.construct_yaml_int(node)
        number = _Whole(node.value)
        number.text = node.value
        return number

    def digits(self, node: Any) -> Any:
        """JSON has no .inf or .nan. As text they are refused wherever a number belongs."""
        return Digits(node.value) if re.fullmatch(r"[-+.\deE]+", node.value) else node.value


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.digits)
for _tag in ("timestamp", "value"):  # Types of YAML 1.1, which ruamel.yaml still tells from text.
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    def text(self, text: str) -> Any:
        style = '"' if not text.isprintable() else None if _PLAIN.fullmatch(text) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.text)


def parse_yaml(text: str) -> Any:
    """One document. A repeated key is refused, since it would silently drop a rule."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return _expanded(yaml.load(text))
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        fault = f"line {mark.line + 1}: {problem:.200}" if mark else problem.splitlines()[0]
    except RecursionError:
        fault = "it is nested too deeply, or holds itself"
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        fault = str(error)
    raise InvalidContract(f"the file is not valid YAML: {fault}")


def _expanded(document: Any) -> Any:
    """A copy in which aliases share nothing and every key is text."""
    budget = iter(range(_MOST_VALUES))

    def copy(value: Any) -> Any:
        if next(budget, None) is None:
            raise ValueError(f"its aliases expand to more than {_MOST_VALUES:,} values")
        if isinstance(value, dict):
            return {str(key): copy(each) for key, each in value.items()}
        if isinstance(value, list):
            return [copy(each) for each in value]
        if not isinstance(value, str | int | float | None):
            raise ValueError(f"a value of the type {type(value).__name__} has no place in a contract")
        if isinstance(value, str):  # JSON escapes a character beyond U+FFFF as a pair.
            return value.encode("utf-16", "surrogatepass").decode("utf-16")
        return value

    return copy(document)


def render_yaml(document: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 1 << 20
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_expanded(document), text)
    return text.getvalue()
