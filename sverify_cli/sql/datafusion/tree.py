"""DataFusion's SQL as a syntax tree, and back. Nothing is translated: a function stays a name and its arguments."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.generator import Generator
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokenizer_core import TokenType

Node = exp.Expr
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")


def _prefix_not(parser: PostgresParser) -> Node:
    """The tree has one node for `NOT x IN (...)` and `x NOT IN (...)`, which the engine plans differently."""
    node = parser.expression(exp.Not(this=parser._parse_equality()))
    node.meta["is_prefix"] = True
    return node


class _Tokenizer(Postgres.Tokenizer):
    COMMANDS = set()  # noqa: RUF012
    KEYWORDS = Postgres.Tokenizer.KEYWORDS | {"FLOAT": TokenType.FLOAT}


class _Parser(PostgresParser):
    FUNCTIONS = {}  # noqa: RUF012
    FUNCTION_PARSERS = {name: PostgresParser.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX}  # noqa: RUF012
    UNARY_PARSERS = PostgresParser.UNARY_PARSERS | {TokenType.NOT: _prefix_not}


class _Generator(Generator):
    def not_sql(self, expression: exp.Not) -> str:
        negated, inner = expression.this, self.sql(expression, "this")
        if expression.meta.get("is_prefix"):
            return f"NOT {inner}"
        if isinstance(negated, exp.Subquery):  # A repair of NOT IN.
            return f"(NOT {inner})"
        subject = self.sql(negated, "this")
        rest = inner.removeprefix(f"{subject} ")
        if isinstance(negated, exp.Is):
            return f"{subject} IS NOT{rest.removeprefix('IS')}"
        return f"{subject} {'!' if rest.startswith('~') else 'NOT '}{rest}"

    def window_sql(self, expression: exp.Window) -> str:
        text, name = super().window_sql(expression), self.sql(expression, "alias")
        is_bare = expression.meta.get("has_brackets") and name and not text.endswith(")")
        return f"{text.removesuffix(name)}({name})" if is_bare else text

    def regexplike_sql(self, expression: exp.RegexpLike) -> str:
        return self.binary(expression, "~")

    def regexpilike_sql(self, expression: exp.RegexpILike) -> str:
        return self.binary(expression, "~*")

    def pow_sql(self, expression: exp.Pow) -> str:
        return self.binary(expression, "^")

    def array_sql(self, expression: exp.Array) -> str:
        return f"ARRAY[{self.expressions(expression, flat=True)}]"

    def strposition_sql(self, expression: exp.StrPosition) -> str:
        return f"POSITION({self.sql(expression, 'substr')} IN {self.sql(expression, 'this')})"


class _DataFusion(Dialect):
    Tokenizer, Parser, Generator = _Tokenizer, _Parser, _Generator
    NULL_ORDERING = "nulls_are_large"
    NORMALIZE_FUNCTIONS = False
    TYPED_DIVISION = True
    NUMBERS_CAN_BE_UNDERSCORE_SEPARATED = True


DIALECT = _DataFusion()


def parse(sql: str, columns: Collection[str] = ()) -> Node | None:
    """None if the SQL is beyond this parser, which does not make it wrong."""
    with suppress(SqlglotError):
        return _parse(sql, ())
    with suppress(SqlglotError):
        return _parse(sql, columns)  # The engine lets a column be called `order` or `values`.
    return None


def _parse(sql: str, names: Collection[str]) -> Node | None:
    tokens = DIALECT.tokenize(sql)
    for token in tokens:
        if sql[token.start : token.end + 1] in names:
            token.token_type, token.text = TokenType.VAR, sql[token.start : token.end + 1]
    trees = DIALECT.parser().parse(tokens, sql)
    if len(trees) != 1 or trees[0] is None:
        return None
    for window in trees[0].find_all(exp.Window):  # The engine tells `OVER (w)` from `OVER w`, and the tree does not.
        if name := window.args.get("alias"):
            window.meta["has_brackets"] = sql[: name.meta.get("start", 0)].rstrip().endswith("(")
    return trees[0]


def as_sql(node: Node) -> str:
    return DIALECT.generate(node, copy=True, comments=False, unsupported_level=ErrorLevel.IGNORE)


def built(sql: str, **parts: Node) -> Node:
    """The tree of our own SQL, in brackets, with a copy of each of `parts` in place of the column of its name."""
    tree = _template(sql).copy()
    for column in list(tree.find_all(exp.Column)):
        part = parts[column.name].copy()
        column.replace(exp.Paren(this=part) if isinstance(part, exp.Binary | exp.Unary | exp.Predicate) else part)
    return tree


@cache
def _template(sql: str) -> Node:
    return exp.Paren(this=_parse(sql, ()))


def function_name(node: Node | None) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def bare(node: Node) -> Node:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def outside(node: Node) -> Node | None:
    """The parent, beyond any brackets."""
    parent = node.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    return parent


def text_constant(node: Node) -> str | None:
    return str(bare(node).name) if bare(node).is_string else None


def own_nodes(node: Node) -> Iterator[Node]:
    """The nodes under one, short of those in a query of their own."""
    return (each for each in node.dfs(prune=lambda inner: inner is not node and isinstance(inner, exp.Query)))


def stored_tables(tree: Node) -> list[exp.Table]:
    """The places that name a table and not a WITH query, in the order of the text."""
    named = [table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier)]
    stored = (table for table in named if not isinstance(table.parent, exp.Into) and not _is_defined(table))
    return sorted(stored, key=lambda table: table.this.meta.get("start", 0))


def definitions_for(node: Node) -> Iterator[tuple[exp.With, list[exp.CTE]]]:
    """The WITH queries in reach of a node, the innermost first."""
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.With) and isinstance(node, exp.CTE):
            yield parent, parent.expressions[: (node.index or 0) + bool(parent.recursive)]
        elif (defined := parent.args.get("with_")) and defined is not node:
            yield defined, defined.expressions
        node = parent


def _is_defined(table: exp.Table) -> bool:
    names = (each.alias.lower() for _, defined in definitions_for(table) for each in defined)
    return not table.db and table.name.lower() in names
