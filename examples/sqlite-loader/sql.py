"""Usage: sql.py DATABASE DIRECTORY < SCRIPT

Runs SQL, prints what it selects, and stops at the first error. readfile(name) gives the text of a file in DIRECTORY.
"""

import sqlite3
import sys
from pathlib import Path

database, directory = sys.argv[1:]
connection = sqlite3.connect(database, timeout=60, isolation_level=None)
connection.create_function("readfile", 1, lambda name: Path(directory, name).read_text("utf-8").strip())
statement = ""
for line in sys.stdin:
    statement += line
    if sqlite3.complete_statement(statement):
        for row in connection.execute(statement):
            print(*row)
        statement = ""
