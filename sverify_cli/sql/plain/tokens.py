"""The words of SQL that may be plain."""

import re
from collections import deque
from typing import Self

import pyarrow as pa

from sverify_cli.words import unquoted_name

_TOKEN = re.compile(r"""'[^'\\\0]*'|"[^"\\\0]+"|-?\w+(?:\.\w+)?|[<>=!]+-?|[^ \t\n]""", re.ASCII)
_NAME = re.compile(r'[A-Za-z_]\w*|".+"', re.ASCII)
_NUMBER = re.compile(r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.\d+)", re.ASCII)
_MOST_DIGITS = 15
_MOST_TOKENS = 150
# The engine or its parser does not take these for the name of a column.
_RESERVED = re.compile(
    r"all|and|any|as|between|case|connect_by_root|current_\w+|distinct|except|exists|false|fetch|from|if|in|intersect"
    r"|interval|into|is|join|lateral|localtime\w*|not|null|or|regexp|select|session_user|some|top|trim|true|union"
    r"|values|variadic|where|with"
)


class NotPlain(Exception):
    """The SQL is left to the engine."""


def require(holds: object) -> None:
    """Raise `NotPlain` unless it does."""
    if not holds:
        raise NotPlain


class Tokens(deque[str]):
    """Those that have not been taken yet."""

    @classmethod
    def of(cls, sql: str) -> Self:
        """Long SQL is left to the engine, which has limits of its own."""
        require(len(tokens := cls(_TOKEN.findall(sql))) <= _MOST_TOKENS)
        return tokens

    def take(self) -> str:
        """The next one, which there must be."""
        require(self)
        return self.popleft()

    def takes(self, word: str) -> bool:
        """Whether this keyword or sign comes next, and so has been taken."""
        return bool(self and self[0].upper() == word and self.take())

    def take_name(self) -> str:
        """The next one, which must be a name, as it was typed."""
        require(_NAME.fullmatch(word := self.take()) and not _RESERVED.fullmatch(word.lower()))
        return word

    def take_constant(self) -> str:
        """The next one, which must be text in quotes or a short number."""
        word = self.take()
        require(len(word) > 1 if word[0] == "'" else len(word) <= _MOST_DIGITS and _NUMBER.fullmatch(word))
        return word


def column_of(typed: str, schema: pa.Schema) -> pa.Field:
    """A name without quotes stands for a column in any letter case."""
    name = unquoted_name(typed)
    alike = [each for each in schema.names if each.lower() == name.lower()]
    require(len(alike) == 1 and name in (typed, alike[0]))
    return schema.field(alike[0])
