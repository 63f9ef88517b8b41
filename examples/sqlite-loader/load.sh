#!/bin/sh
# Usage: load.sh DATABASE
# Loads the source `orders` (id, amount) into SQLite exactly once. It can be stopped at any point and run again,
# also while the source is being written: the rows and the contract that says how far we are go in as one transaction.
set -eu
database=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Python's sqlite3 module, so that the example needs nothing installed.
sql() { python3 "$(dirname "$0")/sql.py" "$database" "$work"; }

sql > "$work/old.json" <<'SQL'
CREATE TABLE IF NOT EXISTS orders (id INTEGER, amount INTEGER);
CREATE INDEX IF NOT EXISTS orders_by_row ON orders (id, amount);
CREATE TABLE IF NOT EXISTS cursor (contract TEXT NOT NULL);
SELECT contract FROM cursor;
SQL

sverify-cli changes orders --since-contract - --or-start \
    -o "$work/change.json" --cursor-out "$work/new.json" < "$work/old.json"

sql <<'SQL'
BEGIN IMMEDIATE;
-- Fails, and so undoes everything, if another loader has moved the cursor meanwhile.
CREATE TEMP TABLE guard (cursor_is_where_we_read_it CHECK (cursor_is_where_we_read_it));
INSERT INTO guard SELECT coalesce((SELECT contract FROM cursor), '') = readfile('old.json');

CREATE TEMP TABLE change AS
    SELECT json_extract(value, '$._op') AS op, json_extract(value, '$.id') AS id,
           json_extract(value, '$.amount') AS amount
    FROM json_each(readfile('change.json'));

-- Each deleted row removes one copy.
DELETE FROM orders WHERE rowid IN (
    SELECT stored FROM (
        SELECT orders.rowid AS stored, copies, row_number() OVER (PARTITION BY gone.id, gone.amount) AS copy
        FROM (SELECT id, amount, count(*) AS copies FROM change WHERE op = 'delete' GROUP BY id, amount) AS gone
        JOIN orders ON orders.id IS gone.id AND orders.amount IS gone.amount
    ) WHERE copy <= copies
);
INSERT INTO orders SELECT id, amount FROM change WHERE op = 'insert';

DELETE FROM cursor;
INSERT INTO cursor VALUES (readfile('new.json'));
COMMIT;
SQL
