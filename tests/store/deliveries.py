"""Tables that are long enough for their changes to be stored as patches."""

import json
from pathlib import Path


def delivery(rows, changed=0, order=None):
    """CSV in which the amount of one row is not 0."""
    return "id,amount\n" + "".join(f"{n},{changed * (n == changed)}\n" for n in order or range(rows))


def stored_entries(name):
    return [json.loads(path.read_text()) for path in sorted(Path(".sverify/tables", name, "log").iterdir())]
