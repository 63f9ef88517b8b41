"""The commonest rules, checked by Arrow. Importing DataFusion and sqlglot takes longer than checking a million rows.

A plain condition tests columns against constants, and joins the tests with AND, OR and NOT. It is one that DataFusion
would answer without an error or a notice, and it gets DataFusion's answer. Any other text is left to the engine.
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.words import unquoted_name

Test = Callable[[pa.RecordBatch], pa.Array]

_TOKEN = re.compile(r"""'[^'\\\0]*'|"[^"\\\0]+"|-?\w+(?:\.\w+)?|[<>=!]+-?|[^ \t\n]""", re.ASCII)
_NAME = re.compile(r'[A-Za-z_]\w*|".+"', re.ASCII)
_NUMBER = re.compile(r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.\d+)", re.ASCII)
_MOST_TOKENS = 150
_MOST_DIGITS = 15
# The engine or its parser does not take these for the name of a column.
_RESERVED = re.compile(
    r"all|and|any|between|case|connect_by_root|current_\w+|distinct|exists|false|from|if|in|interval|is|localtime\w*"
    r"|not|null|or|select|session_user|some|top|trim|true|variadic|with"
)
# NaN is above every number, so each of the other comparisons is the negation of one of these.
_COMPARISONS = {"=": pc.equal, "<": pc.less, "<=": pc.less_equal}
_NEGATIONS = {"<>": "=", "!=": "=", ">=": "<", ">": "<="}


@dataclass(frozen=True)
class PlainCondition:
    """A condition that is bound to a table's columns."""

    columns: list[str]
    test: Test

    def not_true(self, batch: pa.RecordBatch) -> Mask:
        """The rows on which it is FALSE or NULL."""
        return ~as_mask(self.test(batch))


def plain_condition(sql: str, schema: pa.Schema) -> PlainCondition | None:
    """None unless the whole text is a plain condition on these columns."""
    if len(tokens := _TOKEN.findall(sql)) <= _MOST_TOKENS:
        with suppress(_NotPlain):
            return _Parser(tokens, schema).whole()
    return None


class _NotPlain(Exception):
    pass


class _Parser:
    def __init__(self, tokens: list[str], schema: pa.Schema) -> None:
        self._tokens, self._schema = deque(tokens), schema
        self._columns: dict[str, None] = {}

    def whole(self) -> PlainCondition:
        test = self._disjunction()
        _require(not self._tokens)
        return PlainCondition(list(self._columns), test)

    def _disjunction(self) -> Test:
        test = self._conjunction()
        return _joined(pc.or_kleene, test, self._disjunction()) if self._takes("OR") else test

    def _conjunction(self) -> Test:
        test = self._term()
        return _joined(pc.and_kleene, test, self._conjunction()) if self._takes("AND") else test

    def _term(self) -> Test:
        if self._takes("NOT"):
            return _negated(self._term())
        if self._takes("("):
            test = self._disjunction()
            _require(self._takes(")"))
            return test
        column = self._column()
        if self._tokens and self._tokens[0] in (*_COMPARISONS, *_NEGATIONS):
            return _compared(column, self._next(), self._next())
        is_about_null, is_negated = self._takes("IS"), self._takes("NOT")
        form = self._null_test if is_about_null else self._in if self._takes("IN") else self._between
        test = form(column)
        return _negated(test) if is_negated else test

    def _column(self) -> pa.Field:
        word = self._next()
        _require(_NAME.fullmatch(word) and not _RESERVED.fullmatch(word.lower()))
        name = unquoted_name(word)
        alike = [each for each in self._schema.names if each.lower() == name.lower()]
        _require(len(alike) == 1 and (name == word or name == alike[0]))
        self._columns[alike[0]] = None
        return self._schema.field(alike[0])

    def _null_test(self, column: pa.Field) -> Test:
        _require(self._takes("NULL") and pa.types.is_primitive(column.type) | (column.type == pa.string()))
        return lambda batch: batch[column.name].is_null()

    def _in(self, column: pa.Field) -> Test:
        _require(self._takes("(") and column.type != pa.float64())
        constants = [_constant(self._next(), column.type)]
        while self._takes(","):
            constants.append(_constant(self._next(), column.type))
        _require(self._takes(")"))
        return partial(_is_among, column.name, pa.array(constants))

    def _between(self, column: pa.Field) -> Test:
        _require(self._takes("BETWEEN"))
        low, has_and, high = self._next(), self._takes("AND"), self._next()
        _require(has_and and ("." in low) == ("." in high))
        return _joined(pc.and_kleene, _compared(column, ">=", low), _compared(column, "<=", high))

    def _next(self) -> str:
        _require(self._tokens)
        return self._tokens.popleft()

    def _takes(self, word: str) -> bool:
        return bool(self._tokens and self._tokens[0].upper() == word and self._next())


def _require(holds: object) -> None:
    if not holds:
        raise _NotPlain


def _constant(token: str, kind: pa.DataType) -> pa.Scalar:
    is_text = len(token) > 1 and token[0] == "'"
    if is_text and kind == pa.string():
        with suppress(UnicodeError):
            return pa.scalar(token[1:-1])
    if is_text and kind == pa.date32() and re.fullmatch(r"'\d{4}-\d\d-\d\d'", token):
        with suppress(ValueError):
            return pa.scalar(date.fromisoformat(token[1:-1]))
    _require(_NUMBER.fullmatch(token) and len(token) <= _MOST_DIGITS)
    if kind == pa.float64():
        return pa.scalar(float(token))
    _require(pa.types.is_integer(kind) and kind != pa.uint64() and "." not in token)
    return pa.scalar(int(token))


def _compared(column: pa.Field, sign: str, token: str) -> Test:
    if sign in _NEGATIONS:
        return _negated(_compared(column, _NEGATIONS[sign], token))
    _require(sign == "=" or column.type != pa.string())  # The order of text may deserve a notice.
    constant = _constant(token, column.type)
    return lambda batch: _COMPARISONS[sign](batch[column.name], constant)


def _is_among(name: str, constants: pa.Array, batch: pa.RecordBatch) -> pa.Array:
    values = batch[name].cast(constants.type)
    found = pc.is_in(values, constants)
    return pc.if_else(values.is_valid(), found, None) if values.null_count else found


def _negated(test: Test) -> Test:
    return lambda batch: pc.invert(test(batch))


def _joined(connect: Callable[[pa.Array, pa.Array], pa.Array], left: Test, right: Test) -> Test:
    return lambda batch: connect(left(batch), right(batch))
