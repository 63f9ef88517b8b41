"""A user's query, as it can stand inside another."""

import re

_TOKEN = re.compile(
    r"""(?P<skipped> ; | --[^\n]* | /\*.*?\*/ )
    | [eE](?:'(?:[^'\\]|\\.)*+')+ | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | \w[\w$]* | \S""",
    re.VERBOSE | re.DOTALL,
)


def without_ending(query: str) -> str:
    """It may end in semicolons and comments, as in a file."""
    return query[: max((token.end() for token in _TOKEN.finditer(query) if not token["skipped"]), default=0)]
