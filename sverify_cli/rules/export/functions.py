"""The functions that translate, and on which arguments."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from sverify_cli.rows.types import is_number
from sverify_cli.rules.export.arithmetic import signed
from sverify_cli.rules.export.coercion import as_double
from sverify_cli.rules.export.patterns import portable_pattern
from sverify_cli.rules.export.terms import Constant, Operand, Term, Untranslatable, text

Parameter = Callable[[Operand], str | None]
"""Gives the SQL of an argument, or None if it is not one that the engines agree on."""


def _text(operand: Operand) -> str | None:
    return operand.sql if operand.kind == pa.string() else None


def _float(operand: Operand) -> str | None:
    return as_double(operand) if is_number(operand.kind) and not pa.types.is_decimal(operand.kind) else None


def _calendar(operand: Operand) -> str | None:
    """Spark takes the parts of an instant in the time zone of whoever is writing."""
    is_local = operand.kind == pa.date32() or (pa.types.is_timestamp(operand.kind) and not operand.kind.tz)
    return operand.sql if is_local else None


def _count(least: int) -> Parameter:
    def parameter(operand: Operand) -> str | None:
        is_whole = isinstance(operand, Constant) and operand.kind == pa.int64()
        return operand.sql if is_whole and least <= int(operand.sql) < 2**30 else None

    return parameter


def _fixed(spell: Callable[[str], str | None]) -> Parameter:
    def parameter(operand: Operand) -> str | None:
        is_fixed = isinstance(operand, Constant) and operand.kind == pa.string()
        return spell(operand.value.as_py()) if isinstance(operand, Constant) and is_fixed else None

    return parameter


_WORD = _fixed(lambda word: text(word) if word else None)
_WILDCARDS = _fixed(lambda pattern: None if "\\" in pattern else text(pattern))
_REGEX = _fixed(lambda pattern: text(portable_pattern(pattern)))
_PART = _fixed(lambda part: part.upper() if part.lower() in ("year", "quarter", "month", "day") else None)
_BOOL, _INT, _TEXT = pa.bool_(), pa.int64(), pa.string()

_FORMS: list[tuple[str, Sequence[Parameter], str, pa.DataType]] = [
    ("length char_length character_length", [_text], "length({0})", _INT),
    ("octet_length", [_text], "octet_length({0})", _INT),
    ("trim btrim", [_text], "btrim({0})", _TEXT),
    ("ltrim", [_text], "ltrim({0})", _TEXT),
    ("rtrim", [_text], "rtrim({0})", _TEXT),
    ("||", [_text, _text], "({0} || {1})", _TEXT),
    ("left", [_text, _count(0)], "left({0}, {1})", _TEXT),
    ("right", [_text, _count(0)], "right({0}, {1})", _TEXT),
    ("substr substring", [_text, _count(1)], "substr({0}, {1})", _TEXT),
    ("substr substring", [_text, _count(1), _count(0)], "substr({0}, {1}, {2})", _TEXT),
    ("replace", [_text, _WORD, _text], "replace({0}, {1}, {2})", _TEXT),
    ("strpos instr", [_text, _WORD], "instr({0}, {1})", _INT),
    ("contains", [_text, _WORD], "(instr({0}, {1}) > 0)", _BOOL),
    ("starts_with", [_text, _text], "(left({0}, length({1})) = {1})", _BOOL),
    ("ends_with", [_text, _text], "(right({0}, length({1})) = {1})", _BOOL),
    ("like", [_text, _WILDCARDS], "({0} LIKE {1})", _BOOL),
    ("regexp_like", [_text, _REGEX], "regexp_like({0}, {1})", _BOOL),
    # To Spark, NULL is not a NaN. To us that is unknown.
    ("isnan is_nan", [_float], "(isnan({0}) OR {0} IS NULL AND NULL)", _BOOL),
    ("is_inf", [_float], "(abs({0}) = CAST('Infinity' AS DOUBLE))", _BOOL),
    ("date_part datepart", [_PART, _calendar], "EXTRACT({0} FROM {1})", _INT),
]
_LIMITS = {
    "left right": "the length must be a constant, and not negative",
    "substr substring": "the start must be a constant from 1 up, and the length one from 0 up",
    "trim btrim ltrim rtrim": "only spaces can be trimmed",
    "replace strpos instr contains": "the text sought must be a constant, and not empty",
    "like": "the pattern must be a constant without a backslash",
    "regexp_like": "the pattern must be a constant, with no flags",
    "date_part datepart": "only the year, quarter, month and day, and not of a timestamp with a zone",
}
FUNCTIONS = {"abs", *(name for names, *_ in _FORMS for name in names.split())}


def called(function: str, arguments: Sequence[Operand]) -> Term:
    """A call of one of `FUNCTIONS`."""
    if function == "abs":
        return signed(function, *arguments)
    for names, parameters, form, kind in _FORMS:
        if function in names.split() and len(parameters) == len(arguments):
            written = [parameter(argument) for parameter, argument in zip(parameters, arguments, strict=True)]
            if None not in written:
                return Term(form.format(*written), kind)
    limit = next((f" ({limit})" for names, limit in _LIMITS.items() if function in names.split()), "")
    raise Untranslatable(f"{function} with arguments that the engines treat differently{limit}")
