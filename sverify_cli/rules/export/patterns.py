"""The regular expressions that Rust and Java read alike, once `.` and `$` are spelled out."""

import re

from sverify_cli.rules.export.terms import Untranslatable

_ESCAPED = r"\\[-.+*?()|\[\]{}^$/nrt]"  # Not a backslash, which deltalake would carry into a LIKE unescaped.
_MEMBER = rf"(?:{_ESCAPED}|[^-\\\[\]^&~])"
_PIECE = re.compile(
    rf"""
      (?P<atom> {_ESCAPED} | \[\^?+(?:{_MEMBER}(?:-{_MEMBER})?)+-?\] | [^\\\[\]{{}}()*+?|^$] | \) )
      (?P<repeats> (?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})\??)?
    | \((?:\?:)? | [|^$]
    """,
    re.VERBOSE,
)
_DOT_IS_ANY = "(?s)"  # SIMILAR TO is rewritten with it.


def portable_pattern(pattern: str) -> str:
    """Java's `$` also matches before a last line break, and its `.` matches no carriage return."""
    pieces, dot = [], "(?s:.)" if pattern.startswith(_DOT_IS_ANY) else r"[^\n]"
    rest = pattern.removeprefix(_DOT_IS_ANY)
    while rest:
        if not (piece := _PIECE.match(rest)):
            hint = r" (for \d write [0-9], and likewise for \w and \s)" if re.search(r"\\[dws]", rest, re.I) else ""
            raise Untranslatable(
                f"a regular expression that the engines may read differently from {rest[:12]!r} on{hint}"
            )
        pieces.append(
            dot + (piece["repeats"] or "") if piece["atom"] == "." else r"\z" if piece[0] == "$" else piece[0]
        )
        rest = rest[piece.end() :]
    return "".join(pieces)
