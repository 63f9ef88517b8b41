"""SQL as tokens. DataFusion does the parsing; this is for what must not depend on its version, or is hidden by it."""

import re
from collections.abc import Iterable, Sequence, Set
from itertools import zip_longest
from typing import Literal, NamedTuple, cast

from sverify_cli.errors import UsageError

Kind = Literal["space", "comment", "string", "quoted", "number", "word", "symbol"]

MAX_DEPTH = 100
MAX_TOKENS = 20_000
CLAUSES_AFTER_FROM = frozenset(
    {"WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "UNION", "EXCEPT", "INTERSECT"}
)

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


class Token(NamedTuple):
    kind: Kind
    text: str

    @property
    def keyword(self) -> str:
        """For matching: a word in upper case, or a symbol."""
        return self.text.upper() if self.kind in ("word", "symbol") else ""

    @property
    def name(self) -> str | None:
        if self.kind == "quoted":
            return self.text[1:-1].replace('""', '"')
        return self.text if self.kind == "word" else None

    @property
    def is_layout(self) -> bool:
        return self.kind in ("space", "comment")


def tokenize(sql: str, what: str) -> list[Token]:
    """`what` starts any error message."""
    tokens: list[Token] = []
    position = depth = 0
    while position < len(sql):
        match = _TOKEN.match(sql, position)
        end = _comment_end(sql, position) if match and match[0] == "/*" else match and match.end()
        if not match or not end:
            raise UsageError(
                f"{what}: the quote or comment at {sql[position : position + 30]!r} is never closed.", "bad-sql"
            )
        tokens.append(Token(cast(Kind, match.lastgroup), sql[position:end]))
        position, depth = end, depth + {"(": 1, ")": -1}.get(match[0], 0)
        if depth < 0:
            raise UsageError(f"{what}: a ')' closes nothing.", "bad-sql")
        if depth > MAX_DEPTH or len(tokens) > MAX_TOKENS:
            raise UsageError(f"{what}: SQL is limited to {MAX_TOKENS:,} tokens, nested {MAX_DEPTH} deep.", "bad-sql")
    return tokens


def _comment_end(sql: str, start: int) -> int | None:
    depth = 0
    for mark in re.finditer(r"/\*|\*/", sql[start:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return start + mark.end()
    return None


def verbatim(sql: str) -> Token:
    """Our own SQL, to put among a user's tokens. No rewrite looks into it."""
    return Token("string", sql)


def significant(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if not token.is_layout]


def numbered(tokens: Iterable[Token]) -> list[tuple[int, Token]]:
    """The significant tokens, each with its position among all."""
    return [(number, token) for number, token in enumerate(tokens) if not token.is_layout]


def first_call(tokens: Iterable[Token], functions: Set[str], bare: Set[str]) -> Token | None:
    """The first use of one of these upper-case functions. The `bare` ones need no parentheses."""
    words = significant(tokens)
    for token, after in zip_longest(words, words[1:]):
        is_call = after is not None and after.keyword == "("
        if token.keyword in bare or (is_call and (token.name or "").upper() in functions | bare):
            return token
    return None


def as_sql(tokens: Iterable[Token]) -> str:
    """Comments are left out, so that the engine cannot see in one what we did not."""
    return "".join(" " + "\n" * token.text.count("\n") if token.kind == "comment" else token.text for token in tokens)


def recased(tokens: Sequence[Token], columns: Iterable[str], tables: Iterable[str] = ()) -> list[Token]:
    """Give each unquoted word the letter case of the one name that it matches, or else of its first use.

    The engine takes names as written and keywords in any case, so this makes names case-insensitive and nothing else.
    """
    spellings: dict[str, set[str]] = {}
    for name in columns:
        spellings.setdefault(name.lower(), set()).add(name)
    qualifiers = {name.lower(): {name} for name in tables}
    for word, table in qualifiers.items():
        spellings.setdefault(word, table)
    result = []
    for token, after in zip_longest(tokens, tokens[1:]):
        known = spellings.setdefault(token.text.lower(), {token.text}) if token.kind == "word" else set()
        if known and after and after.keyword == ".":
            known = qualifiers.get(token.text.lower(), known)
        result.append(Token("word", *known) if len(known) == 1 else token)
    return result
