"""A rule's condition in another system's SQL, meaning there what it means here.

DuckDB parses it, works out its constants and says in which type its operands meet. This module writes the operations
on an allow-list, and refuses all others. Add none without a case in tests/rules/export/cases.py, which real deltalake,
Spark, PostgreSQL and SQLite must each judge as DuckDB does.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from sverify_cli.errors import SqlError
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.types import type_name
from sverify_cli.rules import dialects
from sverify_cli.rules.dialects import DIGITS_IN_FLOAT, FUNCTIONS, Dialect, DialectName, Unexportable, plain_digits
from sverify_cli.sql.session import Session
from sverify_cli.sql.statement import Binder, is_repeatable
from sverify_cli.sql.tree import Node, arguments, column_name, expression_text, function_name, nodes

_BOOL, _INT, _DOUBLE, _TEXT, _DATE = pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.date32()
_MOST_DIGITS = 38
_LONGEST = 1_000_000  # Some forms write an operand twice, so nesting could grow without bound.
_INTEGERS = {pa.int8(): "TINYINT", pa.int16(): "SMALLINT", pa.int32(): "INT", _INT: "BIGINT"}
# Others may compare in ways of their own, though a UUID or an ENUM comes to us as mere text.
_PLAIN_TYPE = re.compile(
    r'(?:BOOLEAN|VARCHAR|\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)|DATE|TIMESTAMP[\w ]*|"NULL")(?:\[\])?'
)
_COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_NULL_SAFE = {"COMPARE_DISTINCT_FROM": "IS DISTINCT FROM", "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM"}


@dataclass(frozen=True)
class _Term:
    """SQL that can be an operand as it stands."""

    sql: str
    kind: pa.DataType


_Operand: TypeAlias = _Term | pa.Scalar
"""A constant stays a value for as long as it can, since how it is written depends on what it stands beside."""


def export(condition: str, dialect: DialectName, schema: pa.Schema) -> str:
    """SQL that is true, false and NULL for the same rows as the condition. Raises `Unexportable` if there is none."""
    try:
        with Session(is_small=True) as duckdb:
            bound = Binder(schema, duckdb).condition(condition)
            if any(node.get("class") == "COLLATE" for node in nodes(bound.tree)):
                raise Unexportable("a collation")  # Even that of a constant decides a comparison.
            columns = {typed: schema.field(name) for typed, name in bound.columns.items()}
            nulls = {typed: pa.nulls(1, column.type) for typed, column in columns.items()}
            duckdb.show({"nulls": MemoryBag(pa.table(nulls or {"_": [None]}))})
            return _Writer(dialects.DIALECTS[dialect], columns, duckdb).truth(bound.tree)
    except RecursionError:
        raise Unexportable("too deep a nesting") from None
    except SqlError as error:
        raise Unexportable(f"SQL that DuckDB refuses ({error.problem.splitlines()[0].rstrip('.')})") from None


class _Writer:
    def __init__(self, dialect: Dialect, columns: Mapping[str, pa.Field], duckdb: Session) -> None:
        self._dialect, self._columns, self._duckdb = dialect, columns, duckdb
        self._operations = 0
        self._fallible = 0
        """How many of the operations so far can overflow or divide by zero."""
        self._forms: dict[str, Callable[[str, Node], _Term]] = {
            "COLUMN_REF": self._column,
            "OPERATOR_NOT": lambda _, node: _Term(f"(NOT {self.truth(*node['children'])})", _BOOL),
            "COMPARE_IN": self._in,
            "COMPARE_BETWEEN": self._between,
            **dict.fromkeys(("CONJUNCTION_AND", "CONJUNCTION_OR"), self._conjunction),
            **dict.fromkeys(("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"), self._null_test),
            **dict.fromkeys(_COMPARISONS, self._comparison),
        }
        extras = {
            "OPERATOR_CAST": self._cast,
            **dict.fromkeys(_NULL_SAFE, self._comparison),
            **dict.fromkeys(("CASE_EXPR", "OPERATOR_COALESCE"), self._choice),
            **dict.fromkeys(("+", "-", "*", "/", "//", "%"), self._arithmetic),
            **dict.fromkeys(("unary -", "abs"), self._sign),
            **dict.fromkeys((name for names, *_ in FUNCTIONS for name in names.split()), self._call),
        }
        self._forms |= extras if dialect.extras is None else {name: extras[name] for name in dialect.extras}

    def truth(self, node: Node) -> str:
        operand = self._operand(node)
        if _kind(operand) == pa.null():
            return "CAST(NULL AS BOOLEAN)"
        if _kind(operand) != _BOOL:
            raise Unexportable(f"{_types(operand)} as a test")
        return self._sql(operand)

    def _operand(self, node: Node) -> _Operand:
        return self._term(node) or self._evaluate(expression_text(node))[0]

    def _term(self, node: Node) -> _Term | None:
        """None for a constant."""
        parts = list(nodes(node))
        if not any(part.get("class") == "COLUMN_REF" for part in parts):
            if not all(is_repeatable(part) for part in parts if function_name(part)):
                raise Unexportable("a function whose value does not follow from the row")
            return None
        if (operation := _operation(node)) not in self._forms:
            raise Unexportable(f"the function {operation}" if operation[:1].islower() else _shown(node))
        term = self._forms[operation](operation, node)
        self._operations += 1
        if len(term.sql) > _LONGEST or self._operations > self._dialect.most_operations:
            raise Unexportable("too many operations")
        return term

    def _evaluate(self, *expressions: str) -> list[pa.Scalar]:
        """On a row of NULLs, which shows the type of any expression and the value of a constant."""
        selected = ", ".join(f"{each}, typeof({each})" for each in expressions)
        (row,) = self._duckdb.run(f"SELECT {selected} FROM nulls").batches
        for name in (column[0].as_py() for column in row.columns[1::2]):
            if not _PLAIN_TYPE.fullmatch(name):
                raise Unexportable(f"the type {name.removesuffix('[]'):.80}")
        return [column[0] for column in row.columns[::2]]

    def _sql(self, operand: _Operand) -> str:
        return operand.sql if isinstance(operand, _Term) else self._dialect.constant(operand)

    def _column(self, _: str, node: Node) -> _Term:
        if (column := self._columns.get((column_name(node) or "").encode().lower().decode())) is None:
            raise Unexportable(_shown(node))
        return _Term(self._dialect.name(column.name), column.type)

    def _conjunction(self, operation: str, node: Node) -> _Term:
        word, tests, guards, listed = operation.removeprefix("CONJUNCTION_"), [], "", set[str]()
        for child in node["children"]:
            fallible, columns = self._fallible, _listed_columns(child)
            written = test = self.truth(child)
            if guards and self._fallible > fallible:  # To DuckDB an earlier test guards it, as in k <> 0 AND n % k = 0.
                written = f"CASE TRUE {guards}ELSE {test} END"
            elif self._dialect.needs_casts and columns & listed:  # Or deltalake merges the lists, and forgets NULL.
                written = f"nullif({test}, CAST(NULL AS BOOLEAN))"
            tests.append(written)
            guards += f"WHEN ({test} IS {'FALSE' if word == 'AND' else 'TRUE'}) THEN NULL "
            listed |= columns
        return _Term(f"({f' {word} '.join(tests)})", _BOOL)

    def _null_test(self, operation: str, node: Node) -> _Term:
        words = "IS NULL" if operation == "OPERATOR_IS_NULL" else "IS NOT NULL"
        return _Term(f"({self._sql(self._operand(*node['children']))} {words})", _BOOL)

    def _comparison(self, operation: str, node: Node) -> _Term:
        sign = (_COMPARISONS | _NULL_SAFE)[operation]
        left, right = self._compared([node["left"], node["right"]], by_order=sign not in ("=", "<>"))
        return _Term(f"({left.sql} {sign} {right.sql})", _BOOL)

    def _between(self, _: str, node: Node) -> _Term:
        value, low, high = self._compared([node["input"], node["lower"], node["upper"]], by_order=True)
        return _Term(f"({value.sql} >= {low.sql} AND {value.sql} <= {high.sql})", _BOOL)

    def _in(self, _: str, node: Node) -> _Term:
        value, *listed = self._compared(node["children"], by_order=False)
        # Outside ANSI mode Spark's IN compares timestamps as texts, and deltalake's takes a CASE for a constant.
        is_computed = self._dialect.needs_casts and any(map(column_name, nodes(node["children"][1:])))
        if is_computed or pa.types.is_timestamp(value.kind):
            return _Term(f"({' OR '.join(f'{value.sql} = {each.sql}' for each in listed)})", _BOOL)
        return _Term(f"({value.sql} IN ({', '.join(each.sql for each in listed)}))", _BOOL)

    def _compared(self, parts: Sequence[Node], *, by_order: bool) -> list[_Term]:
        operands, kind = self._meeting(parts)
        varying = {each.kind for each in operands if isinstance(each, _Term)}
        if not self._dialect.compares(varying) or (by_order and kind == _TEXT and not self._dialect.orders_text):
            raise Unexportable(f"the order of {_types(*operands)}")
        if varying == {_DATE} and _is_local_time(kind) and all(map(_is_whole_day, operands)):
            operands, kind = [each if isinstance(each, _Term) else each.cast(_DATE) for each in operands], _DATE
        terms = self._converted(operands, kind)
        if not self._dialect.needs_casts:
            return terms
        # deltalake sorts a NaN with its sign bit set below every number, and may tell -0.0 from 0.0, which the sum is.
        return [
            _Term(f"nanvl({term.sql} + 0e0, {dialects.NAN})", kind) if _may_be_nan(operand) else term
            for operand, term in zip(operands, terms, strict=True)
        ]

    def _choice(self, form: str, node: Node) -> _Term:
        if form == "CASE_EXPR":
            tests = [self.truth(check["when_expr"]) for check in node["case_checks"]]
            outcomes = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        else:
            outcomes = node["children"]
            tests = [f"({self._sql(self._operand(outcome))} IS NOT NULL)" for outcome in outcomes[:-1]]
        operands, kind = self._meeting(outcomes)
        *results, otherwise = self._converted(operands, kind)
        is_rounded = getattr(otherwise.kind, "scale", 0) > getattr(kind, "scale", 0)
        has_moment = any(isinstance(each, pa.TimestampScalar) and each.is_valid for each in operands)
        if is_rounded or has_moment:
            raise Unexportable(f"{_types(*operands)} as a result of CASE or coalesce")
        whens = "".join(f"WHEN {test} THEN {result.sql} " for test, result in zip(tests, results, strict=True))
        # Without a subject, deltalake makes AND and OR of it, and so divides by the zero that it was to guard.
        return _Term(f"CASE TRUE {whens}ELSE {otherwise.sql} END", otherwise.kind) if whens else otherwise

    def _meeting(self, parts: Sequence[Node], result: Node | None = None) -> tuple[list[_Operand], pa.DataType]:
        """The operands, and the type in which they meet: that of a list of them. Constants are cast to it."""
        terms = [self._term(part) for part in parts]
        texts = [expression_text(part) for part in (*parts, *filter(None, [result]))]
        try:
            together, *alone = self._evaluate(f"[{', '.join(texts)}]", *texts)
        except SqlError:
            raise Unexportable(f"{' beside '.join(texts[:2]):.80}, which have no type in common") from None
        kind = together.type.value_type
        # A list rounds exact numbers that 38 digits cannot hold together, which a comparison does not.
        pairs = zip(alone, together, strict=True)
        values = [own if _is_exact(kind) and _is_exact(own.type) else cast for own, cast in pairs]
        return [term or value for term, value in zip(terms, values, strict=False)], kind

    def _converted(self, operands: Sequence[_Operand], kind: pa.DataType) -> list[_Term]:
        """DuckDB's conversions, written out."""
        if pa.types.is_floating(kind):
            return [_Term(self._as_double(operand, kind), kind) for operand in operands]
        if not all(_keeps_value(operand.kind, kind) for operand in operands if isinstance(operand, _Term)):
            raise Unexportable(f"{_types(*operands)} side by side")
        if self._dialect.needs_casts and (pa.types.is_decimal(kind) or kind == pa.uint64()):
            whole, fraction = map(max, zip(*map(_digits, operands), strict=True))
            return [_as_decimal(operand, _decimal(whole, fraction)) for operand in operands]
        return [_Term(self._sql(operand), kind) for operand in operands]

    def _as_double(self, operand: _Operand, kind: pa.DataType = _DOUBLE) -> str:
        """A float32 is written as the float64 that equals it, so nothing else may have to be rounded to one."""
        if not isinstance(operand, _Term) or operand.kind == _DOUBLE:
            return self._sql(operand)
        if operand.kind == pa.float32():
            return f"CAST({operand.sql} AS DOUBLE)" if self._dialect.needs_casts else operand.sql
        if kind != _DOUBLE or not _is_exact(operand.kind):
            raise Unexportable(f"{_types(operand)} as {type_name(kind)}")
        if getattr(operand.kind, "precision", 0) > DIGITS_IN_FLOAT:
            raise Unexportable("a decimal of over 15 digits as a float, which the engines round differently")
        return f"CAST({operand.sql} AS {'DOUBLE' if self._dialect.needs_casts else 'DOUBLE PRECISION'})"

    def _cast(self, _: str, node: Node) -> _Term:
        operand, kind = self._operand(node["child"]), self._evaluate(expression_text(node))[0].type
        if kind == _DOUBLE:
            return _Term(self._as_double(operand), kind)
        if kind == _DATE and _is_local_time(_kind(operand)):
            return _Term(f"CAST({self._sql(operand)} AS DATE)", kind)
        if kind == _kind(operand) or (kind == _INT and _kind(operand) in _INTEGERS):
            return _Term(self._sql(operand), kind)
        raise Unexportable(_shown(node))

    def _arithmetic(self, sign: str, node: Node) -> _Term:
        """Whole numbers go through decimals, since deltalake would wrap them around."""
        (left, right), _ = self._meeting(arguments(node), node)
        kind = self._evaluate(expression_text(node))[0].type
        if kind == _DOUBLE and sign in ("+", "-", "*", "/"):
            first, second = self._as_double(left), self._as_double(right)
            if sign != "/" or (not isinstance(right, _Term) and right.as_py()):
                return _Term(f"({first} {sign} {second})", kind)
            # Spark does not divide by zero. A computed float may be the zero that has a sign, and a column's is not.
            if not isinstance(right, _Term) or column_name(arguments(node)[1]) or _is_exact(right.kind):
                by_zero = f"{first} * CAST('Infinity' AS DOUBLE)"
                return _Term(f"CASE WHEN {second} = 0e0 THEN {by_zero} ELSE {first} / {second} END", kind)
        elif _is_exact(_kind(left)) and _is_exact(_kind(right)):
            self._fallible += 1
            one, other = _as_decimal(left), _as_decimal(right)
            if kind in _INTEGERS:
                first, second = one.sql, other.sql
                exact = f"({first} - {first} % {second}) / {second}" if sign == "//" else f"{first} {sign} {second}"
                return _narrowed(exact, kind)
            if pa.types.is_decimal(kind) and sign in ("+", "-", "*"):
                whole, fraction = map(sum if sign == "*" else max, zip(_digits(one), _digits(other), strict=True))
                result = _Term(f"({one.sql} {sign} {other.sql})", _decimal(whole + 1, fraction))
                if fraction <= kind.scale:
                    return result if whole + 1 <= kind.precision - kind.scale else _narrowed(result.sql, kind)
        raise Unexportable(f"{sign} on {_types(left, right)}")

    def _sign(self, operation: str, node: Node) -> _Term:
        operand, function = self._operand(*arguments(node)), operation.removeprefix("unary ")
        kind = _kind(operand)
        if kind in _INTEGERS and self._dialect.needs_casts:
            self._fallible += 1
            return _narrowed(f"{function}({_as_decimal(operand).sql})", kind)
        is_rounded = self._dialect.needs_casts and getattr(kind, "precision", 0) > 34  # By some releases of Spark.
        if kind in _INTEGERS or _may_be_nan(operand) or (pa.types.is_decimal(kind) and not is_rounded):
            return _Term(f"({function}({self._sql(operand)}))", kind)
        raise Unexportable(f"{function} on {_types(operand)}")

    def _call(self, function: str, node: Node) -> _Term:
        operands = list(map(self._operand, arguments(node)))
        for names, parameters, form, kind in FUNCTIONS:
            if function in names.split() and len(parameters) == len(operands):
                return _Term(form.format(*map(partial(self._argument, node), parameters, operands)), kind)
        raise Unexportable(_shown(node))

    def _argument(self, call: Node, parameter: str, operand: _Operand) -> str:
        kind, text = _kind(operand), self._dialect.text
        value = operand.as_py() if kind in (_TEXT, *_INTEGERS) and not isinstance(operand, _Term) else None
        match parameter:
            case "text" if kind == _TEXT:
                return self._sql(operand)
            case "local time" if _is_local_time(kind) and isinstance(operand, _Term):
                return operand.sql  # With a zone, Spark would use that of whoever is writing.
            case "number":
                return self._as_double(operand)
            case "length" if isinstance(value, int) and 0 <= value < 2**30:
                return str(value)
            case "start" if isinstance(value, int) and 1 <= value < 2**30:
                return str(value)
            case "word" if isinstance(value, str) and value:
                return text(value)
            case "wildcards" if isinstance(value, str) and "\\" not in value:
                return text(value)
            case "pattern" if isinstance(value, str):
                return text(dialects.lake_pattern(value))
            case "whole pattern" if isinstance(value, str):
                return text(dialects.lake_pattern(f"^(?:{value})$"))
            case "part" if isinstance(value, str) and value.lower() in dialects.DATE_PARTS:
                return value.upper()
        raise Unexportable(f"{_shown(call)}, whose {parameter} the engines may read differently")


def _operation(node: Node) -> str:
    """Its name on the allow-list. A call has none if it is written as `x.f()` or names its arguments."""
    if node["class"] != "FUNCTION":
        return str(node["type"])
    if node["schema"] or any(argument["name"] for argument in node["arguments"]):
        return ""
    is_unary = node["is_operator"] and len(node["arguments"]) == 1
    return f"unary {function_name(node)}" if is_unary else function_name(node)


def _listed_columns(node: Node) -> set[str]:
    """The columns that it may test against a list of values, written with IN or as a chain of equalities."""
    types = {part.get("type") for part in nodes(node) if "class" in part}
    is_chain = types & {"CONJUNCTION_AND", "CONJUNCTION_OR"} and types & {"COMPARE_EQUAL", "COMPARE_NOTEQUAL"}
    names = map(column_name, nodes(node)) if is_chain or "COMPARE_IN" in types else ()
    return {name.lower() for name in names if name}


def _kind(operand: _Operand) -> pa.DataType:
    return operand.kind if isinstance(operand, _Term) else operand.type if operand.is_valid else pa.null()


def _is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.precision <= _MOST_DIGITS))


def _is_local_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz))


def _is_whole_day(operand: _Operand) -> bool:
    """A date plus an interval is a timestamp to DuckDB, even at midnight."""
    if isinstance(operand, _Term) or not pa.types.is_timestamp(_kind(operand)):
        return True
    return bool(operand.cast(_DATE).cast(operand.type) == operand)


def _may_be_nan(operand: _Operand) -> bool:
    return isinstance(operand, _Term) and operand.kind in (pa.float32(), _DOUBLE)


def _keeps_value(own: pa.DataType, common: pa.DataType) -> bool:
    """Whether values of one type stay what they are in the other, on every system."""
    if pa.types.is_timestamp(own) and pa.types.is_timestamp(common):
        units = ["s", "ms", "us", "ns"]
        return bool(own.tz) == bool(common.tz) and units.index(own.unit) <= units.index(common.unit)
    families = (_is_exact, pa.types.is_date, pa.types.is_string, pa.types.is_boolean)
    return any(is_one(own) and is_one(common) for is_one in families)


def _digits(operand: _Operand) -> tuple[int, int]:
    """How many digits an exact number may have before its point, and after it."""
    if not isinstance(operand, _Term):
        whole, _, fraction = plain_digits(operand.as_py() or 0).removeprefix("-").partition(".")
        return len(whole.lstrip("0")), len(fraction)
    if pa.types.is_decimal(kind := operand.kind):
        return kind.precision - kind.scale, kind.scale
    return (20 if kind == pa.uint64() else 19), 0


def _decimal(whole: int, fraction: int) -> pa.DataType:
    if whole + fraction > _MOST_DIGITS:
        raise Unexportable(f"a decimal that may need over {_MOST_DIGITS} digits, which Spark would round")
    return pa.decimal128(max(whole + fraction, 1), fraction)


def _as_decimal(operand: _Operand, kind: pa.DataType | None = None) -> _Term:
    """An exact number in a decimal type: by default, the narrowest that holds it."""
    kind = kind or _decimal(*_digits(operand))
    if not isinstance(operand, _Term):
        operand = _Term(f"'{plain_digits(operand.as_py())}'" if operand.is_valid else "NULL", _TEXT)
    is_cast = operand.kind != kind
    return _Term(f"CAST({operand.sql} AS DECIMAL({kind.precision}, {kind.scale}))", kind) if is_cast else operand


def _narrowed(sql: str, kind: pa.DataType) -> _Term:
    """An exact result in DuckDB's type for it, so that it overflows alike. deltalake would skip a bare cast."""
    name = _INTEGERS.get(kind) or f"DECIMAL({kind.precision}, {kind.scale})"
    return _Term(f"nullif(CAST({sql} AS {name}), NULL)", kind)


def _types(*operands: _Operand) -> str:
    return " and ".join(dict.fromkeys(type_name(_kind(operand)) for operand in operands))


def _shown(node: Node) -> str:
    return f"{expression_text(node):.80}"
