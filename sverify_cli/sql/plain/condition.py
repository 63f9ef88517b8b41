"""A condition that tests columns against constants, and joins the tests with AND, OR and NOT."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.sql.plain.tokens import NotPlain, Tokens, column_of, require

Test = Callable[[pa.RecordBatch], pa.Array]

_NUMBER = re.compile(r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.\d+)", re.ASCII)
_MOST_DIGITS = 15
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
    with suppress(NotPlain):
        return condition_of(Tokens.of(sql), schema)
    return None


def condition_of(tokens: Tokens, schema: pa.Schema) -> PlainCondition:
    """Raises `NotPlain` unless all of the tokens make one."""
    return _Parser(tokens, schema).whole()


class _Parser:
    def __init__(self, tokens: Tokens, schema: pa.Schema) -> None:
        self._tokens, self._schema = tokens, schema
        self._columns: dict[str, None] = {}

    def whole(self) -> PlainCondition:
        test = self._disjunction()
        require(not self._tokens)
        return PlainCondition(list(self._columns), test)

    def _disjunction(self) -> Test:
        test = self._conjunction()
        return _joined(pc.or_kleene, test, self._disjunction()) if self._tokens.takes("OR") else test

    def _conjunction(self) -> Test:
        test = self._term()
        return _joined(pc.and_kleene, test, self._conjunction()) if self._tokens.takes("AND") else test

    def _term(self) -> Test:
        if self._tokens.takes("NOT"):
            return _negated(self._term())
        if self._tokens.takes("("):
            test = self._disjunction()
            require(self._tokens.takes(")"))
            return test
        column = column_of(self._tokens.take_name(), self._schema)
        self._columns[column.name] = None
        if self._tokens and self._tokens[0] in (*_COMPARISONS, *_NEGATIONS):
            return _compared(column, self._tokens.take(), self._tokens.take())
        is_about_null, is_negated = self._tokens.takes("IS"), self._tokens.takes("NOT")
        form = self._null_test if is_about_null else self._in if self._tokens.takes("IN") else self._between
        test = form(column)
        return _negated(test) if is_negated else test

    def _null_test(self, column: pa.Field) -> Test:
        require(self._tokens.takes("NULL") and (pa.types.is_primitive(column.type) or column.type == pa.string()))
        return lambda batch: batch[column.name].is_null()

    def _in(self, column: pa.Field) -> Test:
        require(self._tokens.takes("(") and column.type != pa.float64())
        constants = [_constant(self._tokens.take(), column.type)]
        while self._tokens.takes(","):
            constants.append(_constant(self._tokens.take(), column.type))
        require(self._tokens.takes(")"))
        return partial(_is_among, column.name, pa.array(constants))

    def _between(self, column: pa.Field) -> Test:
        require(self._tokens.takes("BETWEEN"))
        low, has_and, high = self._tokens.take(), self._tokens.takes("AND"), self._tokens.take()
        require(has_and and ("." in low) == ("." in high))
        return _joined(pc.and_kleene, _compared(column, ">=", low), _compared(column, "<=", high))


def _constant(token: str, kind: pa.DataType) -> pa.Scalar:
    is_text = len(token) > 1 and token[0] == "'"
    if is_text and kind == pa.string():
        with suppress(UnicodeError):
            return pa.scalar(token[1:-1])
    if is_text and kind == pa.date32() and re.fullmatch(r"'\d{4}-\d\d-\d\d'", token):
        with suppress(ValueError):
            return pa.scalar(date.fromisoformat(token[1:-1]))
    require(_NUMBER.fullmatch(token) and len(token) <= _MOST_DIGITS)
    if kind == pa.float64():
        return pa.scalar(float(token))
    require(pa.types.is_integer(kind) and kind != pa.uint64() and "." not in token)
    return pa.scalar(int(token))


def _compared(column: pa.Field, sign: str, token: str) -> Test:
    if sign in _NEGATIONS:
        return _negated(_compared(column, _NEGATIONS[sign], token))
    require(sign == "=" or column.type != pa.string())  # The order of text may deserve a notice.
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
