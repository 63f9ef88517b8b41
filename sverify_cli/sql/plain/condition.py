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
"""Raises `NotPlain` if the batch's columns do not suit it, whatever its rows are."""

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
        return ParsedCondition(Tokens.of(sql)).bind(schema)
    return None


class ParsedCondition:
    """Raises `NotPlain` unless all of the tokens make one."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._names: list[str] = []
        self._test = self._disjunction()
        require(not tokens)

    def bind(self, schema: pa.Schema) -> PlainCondition:
        """Raises `NotPlain` unless the columns suit it."""
        fields = (column_of(name, schema) for name in self._names)
        no_rows = pa.record_batch({field.name: pa.nulls(0, field.type) for field in fields})
        self._test(no_rows)
        return PlainCondition(no_rows.schema.names, self._test)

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
        self._names.append(name := self._tokens.take_name())
        if self._tokens and self._tokens[0] in (*_COMPARISONS, *_NEGATIONS):
            return _compared(name, self._tokens.take(), self._tokens.take_constant())
        is_about_null, is_negated = self._tokens.takes("IS"), self._tokens.takes("NOT")
        form = self._null_test if is_about_null else self._in if self._tokens.takes("IN") else self._between
        test = form(name)
        return _negated(test) if is_negated else test

    def _null_test(self, name: str) -> Test:
        require(self._tokens.takes("NULL"))
        return _on_column(name, _is_null)

    def _in(self, name: str) -> Test:
        require(self._tokens.takes("("))
        tokens = [self._tokens.take_constant()]
        while self._tokens.takes(","):
            tokens.append(self._tokens.take_constant())
        require(self._tokens.takes(")"))
        return _on_column(name, partial(_is_among, tokens))

    def _between(self, name: str) -> Test:
        require(self._tokens.takes("BETWEEN"))
        low, has_and, high = self._tokens.take_constant(), self._tokens.takes("AND"), self._tokens.take_constant()
        require(has_and and ("." in low) == ("." in high))
        return _joined(pc.and_kleene, _compared(name, ">=", low), _compared(name, "<=", high))


def _constant(token: str, kind: pa.DataType) -> pa.Scalar:
    is_text = token[0] == "'"
    if is_text and kind == pa.string():
        with suppress(UnicodeError):
            return pa.scalar(token[1:-1])
    if kind == pa.date32() and re.fullmatch(r"'\d{4}-\d\d-\d\d'", token):
        with suppress(ValueError):
            return pa.scalar(date.fromisoformat(token[1:-1]))
    require(not is_text)
    if kind == pa.float64():
        return pa.scalar(float(token))
    require(pa.types.is_integer(kind) and kind != pa.uint64() and "." not in token)
    return pa.scalar(int(token))


def _compared(name: str, sign: str, token: str) -> Test:
    if sign in _NEGATIONS:
        return _negated(_compared(name, _NEGATIONS[sign], token))
    return _on_column(name, partial(_compare, sign, token))


def _compare(sign: str, token: str, values: pa.Array) -> pa.Array:
    require(sign == "=" or values.type != pa.string())  # The order of text may deserve a notice.
    return _COMPARISONS[sign](values, _constant(token, values.type))


def _is_null(values: pa.Array) -> pa.Array:
    require(pa.types.is_primitive(values.type) or values.type == pa.string())
    return values.is_null()


def _is_among(tokens: list[str], values: pa.Array) -> pa.Array:
    require(values.type != pa.float64())
    constants = pa.array([_constant(token, values.type) for token in tokens])
    found = pc.is_in(values.cast(constants.type), constants)
    return pc.if_else(values.is_valid(), found, None) if values.null_count else found


def _on_column(name: str, test: Callable[[pa.Array], pa.Array]) -> Test:
    return lambda batch: test(batch[column_of(name, batch.schema).name])


def _negated(test: Test) -> Test:
    return lambda batch: pc.invert(test(batch))


def _joined(connect: Callable[[pa.Array, pa.Array], pa.Array], left: Test, right: Test) -> Test:
    return lambda batch: connect(left(batch), right(batch))
