"""A reader's advice is for a write of one file. This makes it fit a comparison, which sets no row aside."""

import re

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import SET_ASIDE

ONE_SIDE = "A read option applies to both files, unless it is given inside --old-options '...' or --new-options '...'."
_REJECTS = re.compile(f"{SET_ASIDE}|set such lines aside with --rejects FILE")


class SideFindings(Findings):
    """What reading one side finds."""

    def note(self, topic: str, text: str, *, is_harmless: bool = False) -> None:
        super().note(topic, advised(text), is_harmless=is_harmless)


def advised(message: str, *, of_two_files: bool = False) -> str:
    """The message with advice that `diff` can follow."""
    message = _REJECTS.sub("mend or remove such rows in the file", message)
    return f"{message}\n  {ONE_SIDE}" if of_two_files and re.search(" --[a-z]", message) else message
