"""Chains of AND and OR, written so that DataFusion runs them as people mean them, and quickly."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from sverify_cli.sql.datafusion.functions import CHECKED
from sverify_cli.sql.datafusion.tree import Node, bare, built, function_name, outside

_LONGEST_CHAIN = 16


def rewritten_chain(chain: Node) -> Node | None:
    """For the top of a chain. The engine's time grows with the square of a chain's depth, so a long one is balanced."""
    if not isinstance(chain, exp.Connector) or type(outside(chain)) is type(chain):
        return None
    kind = type(chain)
    terms = [each for each in chain.dfs(prune=lambda node: _is_term(node, kind)) if _is_term(each, kind)]
    guarded = list(_guarded(terms, kind))
    if len(terms) <= _LONGEST_CHAIN and all(new is old for new, old in zip(guarded, terms, strict=True)):
        return None
    return _balanced([exp.Paren(this=term.copy()) for term in guarded], kind)


def _is_term(node: Node, kind: type) -> bool:
    return not isinstance(bare(node), kind)


def _guarded(terms: list[Node], kind: type[exp.Connector]) -> Iterator[Node]:
    """The engine evaluates every term on every row, so `n <> 0 AND 100 / n > 1` would divide by zero."""
    decided = "FALSE" if kind is exp.And else "TRUE"
    guards: list[tuple[set[str], Node]] = []
    for term in terms:
        columns = {column.name for column in term.find_all(exp.Column)}
        if term.find(exp.Query):
            yield term
        elif _may_fail(term) and (
            relevant := [exp.Paren(this=each.copy()) for theirs, each in guards if theirs & columns]
        ):
            guard = _balanced(relevant, kind)
            yield built(f"CASE WHEN x IS {decided} THEN {decided} ELSE y END", x=guard, y=term)
        else:
            guards.append((columns, term))
            yield term


def _may_fail(term: Node) -> bool:
    """A term that may be the key of a join is left as it is, or the join would compare every pair of rows."""
    select = term.parent_select
    may_join = isinstance(term, exp.EQ) and select is not None and select.args.get("joins")
    if may_join and term.this.find(exp.Column) and term.expression.find(exp.Column):
        return False
    return any(
        (isinstance(node, exp.Div | exp.Mod) and not isinstance(bare(node.expression), exp.Literal))
        or (type(node) is exp.Cast and node.find(exp.Column))
        or function_name(node).startswith(CHECKED)
        for node in term.walk()
    )


def _balanced(terms: Sequence[Node], kind: type[exp.Connector]) -> Node:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return exp.Paren(this=kind(this=_balanced(terms[:half], kind), expression=_balanced(terms[half:], kind)))
