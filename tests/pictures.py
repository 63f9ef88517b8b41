"""Makes the README's pictures from what the program really sends to a terminal or a browser. `make docs` runs it."""

import io
import re
import tempfile
from contextlib import chdir

from rich.console import Console
from rich.text import Text

from tests.browser import chromium
from tests.feeds import shop
from tests.support import ROOT, Cli, write

WIDTH = 84
MONDAY = """id,customer,status,amount,due
1001,Acme Ltd,open,120.5,2030-04-03
1002,Brightside,paid,75.0,2030-04-05
1003,Cobalt GmbH,open,310.0,2030-04-11
1004,Dunes Inc,open,42.25,2030-04-12
"""
TUESDAY = """id,customer,status,amount,due
1005,Evergreen,open,18.0,2030-04-20
1003,Cobalt GmbH,open,295.0,2030-04-18
1001,Acme Ltd,paid,120.5,2030-04-03
1004,Dunes Inc,open,42.25,2030-04-12
"""
VIEW = """-- engine: duckdb
-- ensures: not_null(id, amount)
-- ensures: unique(id)
-- ensures: amount > 0
SELECT * FROM invoices WHERE status = 'open'
"""


def picture(cli, command, name):
    console = Console(file=io.StringIO(), record=True, width=WIDTH)
    console.print(Text.assemble(("$ ", "dim"), (f"sverify-cli {command}", "bold")))
    console.print(Text.from_ansi(cli.terminal(command, WIDTH, NO_COLOR="").rstrip()))
    # Without its web fonts the picture loads nothing from elsewhere.
    svg = re.sub(r"(?s)@font-face \{.*?\}\s*", "", console.export_svg(title="", unique_id=name))
    (ROOT / "docs" / f"{name}.svg").write_text(svg, "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        cli = Cli()
        cli.init("invoices", MONDAY)
        cli("replace invoices -", stdin=TUESDAY)
        cli(f"refresh {write('unpaid.sql', VIEW)} -o unpaid.parquet")
        picture(cli, "changes invoices --since 0 --key id", "diff")
        picture(cli, "contract show unpaid.parquet", "contract")
        shop("shop").report().write("health.html")
        with chromium() as tab:
            tab.open("health.html", width=1000)
            bottom = tab.evaluate("document.querySelector('.tables > *').getBoundingClientRect().bottom")
            tab.screenshot(ROOT / "docs" / "report.png", height=round(bottom) + 10)
