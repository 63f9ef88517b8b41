"""Rows and columns that are read without fault, but probably not as their writer meant."""

from itertools import islice

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import Block
from sverify_cli.formats.options import ReadOptions


class Doubts:
    """Watches one pass over a delivery whose types are settled."""

    def __init__(self, options: ReadOptions, findings: Findings) -> None:
        self._options = options
        self._findings = findings
        self._last: Block | None = None

    def watch(self, block: Block) -> None:
        if not len(block):
            return
        last, self._last = self._last, block
        for row, stray in islice(block.strays.items(), 1):
            self._findings.note("stray", f"{block.place(row)} {stray}. For now it is read as a row.")
        if last is not None and _ends_in_total(last) and last.place(0).label != block.place(0).label:
            self._note_total(last)

    def finish(self) -> None:
        if self._last is not None and _ends_in_total(self._last):
            self._note_total(self._last)

    def _note_total(self, block: Block) -> None:
        if self._options.skip_footer != 0 and (count := block.footer_from(len(block) - 1)):
            self._findings.note(
                "total",
                f"{block.place(len(block) - 1)} looks like a line of totals, and is read as a row. "
                f"Pass --skip-footer {count} to leave it out, or --skip-footer 0 if it is a row.",
            )


def _ends_in_total(block: Block) -> bool:
    return len(block) > 1 and is_total(block.texts(len(block) - 1))
