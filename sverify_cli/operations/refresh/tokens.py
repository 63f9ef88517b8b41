"""A view's text as the tokens that its plan is hashed from. Stored plans depend on this, so it never changes."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

from sverify_cli.errors import UsageError

Kind = Literal["space", "comment", "string", "quoted", "number", "word", "symbol"]


_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<comment>--[^\r\n]*|/\*)
      | (?P<string>[eE]'(?:[^'\\]|\\.|'')*+'|(?:[xXnNbB]|[uU]&)?'(?:[^']|'')*+'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
      | (?P<quoted>"(?:[^"]|"")*+")
      | (?P<number>0x[0-9a-fA-F]+|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<word>[^\W\d][\w$]*)
      | (?P<symbol>[^'"])""",
    re.VERBOSE | re.DOTALL,
)

# Their case is layout.
_COMMON_CALLS = frozenset({"AVG", "CAST", "COALESCE", "COUNT", "MAX", "MIN", "SUM"})
_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """ALL AND AS ASC BETWEEN BY CASE CROSS DESC DISTINCT ELSE END EXCEPT EXISTS FALSE FROM FULL GROUP HAVING IN
        INNER INTERSECT IS JOIN LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OUTER OVER PARTITION RIGHT SELECT THEN
        TRUE UNION USING VALUES WHEN WHERE WITH""",
    )
)


class Token(NamedTuple):
    kind: Kind
    text: str

    @property
    def keyword(self) -> str:
        """For matching: a word in upper case, or a symbol."""
        return self.text.upper() if self.kind in ("word", "symbol") else ""

    @property
    def is_layout(self) -> bool:
        return self.kind in ("space", "comment")


def tokenize(sql: str, what: str) -> list[Token]:
    """`what` starts any error message."""
    tokens: list[Token] = []
    position = 0
    while position < len(sql):
        match = _TOKEN.match(sql, position)
        end = _comment_end(sql, position) if match and match[0] == "/*" else match and match.end()
        if not match or not end:
            raise UsageError(
                f"{what}: the quote or comment at {sql[position : position + 30]!r} is never closed.", "bad-sql"
            )
        tokens.append(Token(cast(Kind, match.lastgroup), sql[position:end]))
        position = end
    return tokens


def _comment_end(sql: str, start: int) -> int | None:
    depth = 0
    for mark in re.finditer(r"/\*|\*/", sql[start:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return start + mark.end()
    return None


def significant(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if not token.is_layout]


def hashed_words(sql: str, label: str) -> list[str]:
    tokens = significant(tokenize(sql, label))
    words = ["", *(token.keyword for token in tokens), ""]
    # After AS a word may name an output column, whose case counts.
    return [
        word if (word in _KEYWORDS and before != "AS") or (word in _COMMON_CALLS and after == "(") else token.text
        for token, before, word, after in zip(tokens, words, words[1:], words[2:], strict=False)
    ]
