"""The standard's regular expressions and date formats, in DuckDB's terms."""

import re

from sverify_cli.contracts.odcs.contract import Unsupported

_SPACES = r"\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_TOKEN = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|\[\^?\]|.", re.DOTALL)
_OUTSIDE_A_CLASS = {
    ".": r"[^\n\r\x{2028}\x{2029}]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
}


def as_re2(pattern: str) -> str:
    """A pattern of ECMA-262. What RE2 lacks, such as lookahead, is left for it to refuse."""
    parts, is_in_class = [], False
    for token in _TOKEN.findall(pattern):
        if len(token) == 6:
            parts.append(rf"\x{{{token[2:]}}}")
        elif not is_in_class:
            parts.append(_OUTSIDE_A_CLASS.get(token, token))
            is_in_class = token == "["
        elif token == r"\S" and r"[\s\S]" not in pattern and r"[\S\s]" not in pattern:
            raise Unsupported(r"DuckDB reads \S between brackets differently. Write [^\s] or list the characters")
        else:
            parts.append(_SPACES if token == r"\s" else f"\\{token}" if token[0] == "[" else token)
            is_in_class = token not in ("]", "[]", "[^]")
    return "".join(parts)


_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = "[0-9a-f]{1,4}"
_LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_ATOM = "[a-z0-9!#$%&'*+/=?^_`{|}~-]+"


def _ipv6() -> str:
    """Eight groups, of which `::` stands for one or more and an IPv4 address for the last two."""
    last_two = f"(?:{_GROUP}:{_GROUP}|{_IPV4})"
    tails = [*(f"(?:{_GROUP}:){{{count}}}{last_two}" for count in range(5, -1, -1)), _GROUP, ""]
    heads = ["", *(f"(?:(?:{_GROUP}:){{0,{count}}}{_GROUP})?" for count in range(7))]
    return "|".join([f"(?:{_GROUP}:){{6}}{last_two}", *map("::".join, zip(heads, tails, strict=True))])


STRING_FORMATS = {
    "uuid": "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})*",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*\.?",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": r"[a-z][a-z0-9+.-]*:(?:[a-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%[0-9a-f]{2})*",
    "byte": "(?:[a-z0-9+/]{4})*(?:[a-z0-9+/]{2}==|[a-z0-9+/]{3}=)?",
    "password": "(?s).*",
    "binary": "(?s).*",
}
"""Each is matched whole, and in any case."""


_FIELDS = {
    **dict.fromkeys(("yyyy", "uuuu"), ("%Y", r"\d{4}")),
    "yy": ("%y", r"\d\d"),
    "MMMM": ("%B", "[A-Za-z]+"),
    "MMM": ("%b", "[A-Za-z]{3}"),
    **{letter * 2: (f"%{code}", r"\d\d") for letter, code in zip("MdHhms", "mdHIMS", strict=True)},
    **{letter: (f"%{code}", r"\d\d?") for letter, code in zip("MdHhms", "mdHIMS", strict=True)},
    **{"S" * digits: ("%f", rf"\d{{{digits}}}") for digits in range(1, 7)},
    "a": ("%p", "[AP]M"),
    **dict.fromkeys(("Z", "ZZ", "ZZZ"), ("%z", r"(?:Z|[+-]\d\d:?\d\d)")),
    "X": ("%z", r"(?:Z|[+-]\d\d(?:\d\d)?)"),
    "XX": ("%z", r"(?:Z|[+-]\d{4})"),
    "XXX": ("%z", r"(?:Z|[+-]\d\d:\d\d)"),
    "T": ("T", "T"),  # Java wants it in quotes, which many leave out.
}
# To Java these are a week's year and a day of the year. Beside a month they are meant as ISO 8601 writes them.
_BESIDE_A_MONTH = {"YYYY": _FIELDS["yyyy"], "DD": _FIELDS["dd"]}


def time_format(java: str) -> tuple[str, str]:
    """A pattern of Java's DateTimeFormatter for strptime, and as a regular expression: strptime takes 1 for 01."""
    parts, fields = [], _FIELDS | (_BESIDE_A_MONTH if "MM" in java else {})
    for token in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", java, re.DOTALL):
        if token[0] in fields:
            parts.append(fields[token[0]])
        elif token[2] or token[0] in "[]{}#'%":
            raise Unsupported(f"{token[0]!r} in the format {java!r} is not understood")
        else:
            text = token[0] if token[1] is None else token[1] or "'"
            parts.append((text.replace("%", "%%"), re.escape(text)))
    return "".join(code for code, _ in parts), "".join(shape for _, shape in parts)
