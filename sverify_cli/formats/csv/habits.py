"""The syntax that the options ask for. A remembered one gives way to the standard CSV that this tool writes."""

import re
from dataclasses import replace

from sverify_cli.formats.csv.syntax import LINE_END, CsvSyntax, literal
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE


def asked_syntax(file: TextFile, options: ReadOptions) -> CsvSyntax:
    """Its delimiter is yet to be found."""
    syntax = CsvSyntax(
        ",",
        quotes=options.usual("quote") != "none",
        escapes=options.usual("escape") == "backslash",
        trims=options.usual("trim"),
        comment=options.usual("comment"),
    )
    as_given = replace(syntax, quotes=options.quote != "none", escapes=options.escape == "backslash")
    if syntax == as_given or not any(_is_as_written(file, replace(syntax, delimiter=gap), options) for gap in ",\t"):
        return syntax
    if syntax.escapes != as_given.escapes and any(b"\\" in block for block in file.blocks()):
        file.findings.note(
            "escapes",
            f"{file.label} looks like this tool's own output, so its backslashes are read as text. "
            "Pass --escape backslash if they are escapes, or --escape none if not.",
        )
    return as_given


def _is_as_written(file: TextFile, syntax: CsvSyntax, options: ReadOptions) -> bool:
    """Whether the file has quotes just where our writer would put them, given what the source remembers."""
    gap, backslash = literal(syntax.delimiter), r"\\" * syntax.escapes
    # With literal quotes, a value over several lines is more likely two stray quotes.
    inside = r'(?:[^"]|"")*+' if syntax.escapes else r'(?:[^"\r\n]|"")*+'
    reasons = [rf'[^"]*(?:""|[{gap}{backslash}\r\n]| ")', '"', " ", *(f'{literal(each)}"' for each in options.null)]
    reasons += [literal(syntax.comment)] if syntax.comment else []
    bare = rf'[^"{gap}{backslash}\r\n]*+'
    row_field, header_field = rf'(?:"(?={"|".join(reasons)}){inside}"|{bare})', rf'(?:"{inside}"|{bare})'
    header, row = (rf"{field}(?:{gap}{field})*+{LINE_END}" for field in (header_field, row_field))
    offset, pattern = file.start, f"{header}(?:{row})*+"
    while data := file.read(offset, BLOCK_SIZE):
        if not (found := re.match(pattern.encode(), data)) or not found.end():
            return False
        offset, pattern = offset + found.end(), f"(?:{row})*+"
    return True
