"""Tables and users' queries, as they can stand inside a statement."""

import re
from itertools import takewhile

from sverify_cli.connectors.database.shape import TableName, literal

_TOKEN = re.compile(
    r"""(?P<skipped> ; | --[^\r\n]* | /\*.*?\*/ )
    | [eE](?:'(?:[^'\\]|\\.)*+')+ | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | \w[\w$]* | \S""",
    re.VERBOSE | re.DOTALL,
)


def as_subquery(query: str) -> str:
    """What follows FROM. The query may end in semicolons and comments, as in a file."""
    tokens = reversed(list(_TOKEN.finditer(query)))
    ending = takewhile(lambda token: token["skipped"], tokens)
    end = min((token.start() for token in ending if token[0] == ";"), default=None)
    return f"(\n{query[:end]}\n) AS q"


def oid_of(table: TableName) -> str:
    """It is NULL if there is no such table."""
    return f"to_regclass({literal(table.sql)})"
