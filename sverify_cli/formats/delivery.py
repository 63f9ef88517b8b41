"""An input file, recognised: decompressed, of a known format and, if that is text, in UTF-8."""

import re

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.catalog import FORMATS, READABLE, Format, by_extension, by_signature
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile

_STRANGERS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ": "compressed with bzip2 or xz. Decompress it into a pipe, and give '-' as the file",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, not a table. Check the download",
}
_JSON_START = re.compile(rb'\s*(\[\s*(\{|\[|\]\s*$)|\{\s*["}])')


class Delivery(TextFile):
    _format: Format | None = None

    def recognise(self, options: ReadOptions) -> Format:
        """Make the content readable, once, and say what it is."""
        self._format = self._format or self._recognise(options)
        return self._format

    def _recognise(self, options: ReadOptions) -> Format:
        self.decompress()
        head = self.read(0, 256)
        for pattern, what in _STRANGERS.items():
            if re.match(pattern, head) and not options.input_format:
                raise UnreadableInput(f"{self.label} is {what}.")
        declared = FORMATS[options.input_format] if options.input_format else None
        named = by_extension(re.sub(r"(?i)\.(gz|zst)$", "", self.label), READABLE)
        # Text that says nothing of itself is CSV, of any separator.
        kind = declared or by_signature(head) or named or FORMATS["csv"]
        # JSON Lines has no other way to say "no rows".
        if not head and kind.name != "jsonl":
            raise UnreadableInput(f"{self.label} is empty (zero bytes). Check the delivery; a table has a header.")
        if not kind.is_text:
            return kind
        self.to_utf8(options)
        is_json = kind.name == "csv" and not declared and _JSON_START.match(self.read(self.start, 4096))
        return FORMATS["json"] if is_json else kind
