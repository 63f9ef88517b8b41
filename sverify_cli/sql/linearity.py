"""Which occurrences of tables a query is linear in.

If a query Q is linear in one occurrence, then with everything else held still, a change to that occurrence changes
the result by Q(inserts) - Q(deletes). Each engine walks its own tree, where only steps on an allow-list keep that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

OCCURRENCE = "sverify_occurrence_"
SUBQUERY = "a query that has a subquery in an expression"
INDISTINCT = "a query whose tables cannot be told apart"
# Which of its two inputs each join is linear in.
_JOINS = {"inner": (True, True), "left": (True, False), "right": (False, True)}


@dataclass(frozen=True)
class Linearity:
    partners: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """For each occurrence under a step, those that its rows are joined with. No others affect its change."""
    obstacles: Mapping[int, str] = field(default_factory=dict)
    """For each occurrence that is not linear, what its rows pass through."""

    @classmethod
    def scan(cls, occurrences: Iterable[int]) -> Self:
        return cls(dict.fromkeys(occurrences, frozenset()))

    @classmethod
    def union(cls, parts: Iterable["Linearity"]) -> Self:
        partners: dict[int, frozenset[int]] = {}
        obstacles: dict[int, str] = {}
        for part in parts:
            partners |= {each: partners.get(each, frozenset()) | others for each, others in part.partners.items()}
            obstacles = {**part.obstacles, **obstacles}
        return cls(partners, obstacles)

    @classmethod
    def join(cls, kind: str, left: "Linearity", right: "Linearity") -> "Linearity":
        sides = frozenset(left.partners), frozenset(right.partners)
        pairing = cls(dict.fromkeys(sides[0], sides[1]) | dict.fromkeys(sides[1], sides[0]))
        result = cls.union([left, right, pairing]).blocked("a WITH query that is joined to itself", sides[0] & sides[1])
        if kind not in _JOINS:
            return result.blocked(f"a {kind} join")
        for side, is_linear in zip(sides, _JOINS[kind], strict=True):
            result = result.blocked(f"the optional side of a {kind} join", () if is_linear else side)
        return result

    def blocked(self, obstacle: str, occurrences: Iterable[int] | None = None) -> "Linearity":
        """With these occurrences, by default all, not linear. The first obstacle met is the one reported."""
        chosen = self.partners if occurrences is None else occurrences
        return Linearity(self.partners, {**dict.fromkeys(chosen, obstacle), **self.obstacles})
