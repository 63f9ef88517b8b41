"""Where a query names tables and its own columns.

This is needed before the query can be planned, to order views that do not exist yet. The planner has the last word:
a table missed here is not registered, and the query then fails.
"""

from dataclasses import dataclass, field

from sverify_cli.sql.tokens import CLAUSES_AFTER_FROM, Token, numbered

_STARTS_QUERY = {"SELECT", "WITH", "VALUES"}


@dataclass
class _Scope:
    """One level of parentheses."""

    clause: str = ""
    expects_name: bool = False
    recursive: bool = False
    defined: set[str] = field(default_factory=set)
    """The WITH queries, which hide tables of their names."""
    being_defined: str | None = None


def table_references(tokens: list[Token]) -> list[int]:
    """The positions of the tokens that name a stored table."""
    placed = numbered(tokens)
    words = ["", *(token.keyword for _, token in placed), ""]
    scopes, found = [_Scope()], []
    for (number, token), before, word, after in zip(placed, words, words[1:], words[2:], strict=False):
        scope = scopes[-1]
        expected, scope.expects_name = scope.expects_name, False
        if word in ("(", "["):
            # A parenthesis in place of a table holds a join or a subquery.
            scopes.append(_Scope("FROM", expects_name=True) if expected and scope.clause == "FROM" else _Scope())
        elif word in (")", "]"):
            scopes = scopes[:-1] or scopes
        elif before == ".":
            continue
        elif word in _STARTS_QUERY and (word != "WITH" or before in ("", "(")):
            _end_definition(scope)
            scope.clause, scope.expects_name = word, word == "WITH"
        elif expected and word in ("RECURSIVE", "LATERAL"):
            scope.recursive, scope.expects_name = scope.recursive or word == "RECURSIVE", True
        elif expected and token.name is not None:
            if scope.clause == "WITH":
                scope.being_defined = _identity(token)
            elif after != "(" and not any(_hides(each, _identity(token)) for each in scopes):
                found.append(number)
        elif (word == "FROM" and scope.clause == "SELECT" and before != "DISTINCT") or word == "JOIN":
            scope.clause, scope.expects_name = "FROM", True
        elif word == "," and scope.clause in ("FROM", "WITH"):
            _end_definition(scope)
            scope.expects_name = True
        elif word in CLAUSES_AFTER_FROM and scope.clause == "FROM":
            scope.clause = ""
    return found


def output_aliases(tokens: list[Token]) -> list[int]:
    """The positions of the names that the outermost select list gives with AS."""
    depth, in_list, before, found = 0, False, "", []
    for number, token in enumerate(tokens):
        depth += {"(": 1, ")": -1}.get(token.keyword, 0)
        if token.is_layout or depth:
            continue
        if in_list and before == "AS":
            found.append(number)
        elif in_list and token.keyword in ("FROM", "UNION") and before != "DISTINCT":
            break
        in_list, before = in_list or token.keyword == "SELECT", token.keyword
    return found


def _identity(token: Token) -> str:
    return (token.name or "").lower()


def _end_definition(scope: _Scope) -> None:
    if scope.being_defined is not None:
        scope.defined.add(scope.being_defined)
        scope.being_defined = None


def _hides(scope: _Scope, name: str) -> bool:
    return name in scope.defined or (scope.recursive and name == scope.being_defined)
