import json

from tests.support import write

PLAN = "ab" * 32
RECORD = {
    "view": "doubled",
    "plan": PLAN,
    "sources": {"orders": 2},
    "epoch": 2,
    "not_null": ["id"],
    "checks": {"sverify_1": "doubled >= 0"},
    "unique": [["id"]],
}


def contract_file(name="c.json", **changes):
    return write(name, json.dumps(RECORD | changes))


def promising(*checks, not_null=(), unique=()):
    return contract_file(checks={f"c{n}": sql for n, sql in enumerate(checks)}, not_null=not_null, unique=unique)
