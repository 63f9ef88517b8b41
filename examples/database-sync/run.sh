#!/bin/sh
# Keeps a table of reports.db up to date from shop.db, through a view. Either could be a postgresql:// URL.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export SVERIFY_PROJECT=.

shop() { python3 -c 'import sqlite3, sys; sqlite3.connect("shop.db").executescript(sys.argv[1])' "$1"; }

# This is the whole job. It can be stopped at any point and run again.
nightly() {
    sverify-cli replace orders sqlite:///shop.db --table orders --create --if-changed
    sverify-cli refresh "$here/big_orders.sql"
    sverify-cli publish big_orders sqlite:///reports.db --key id
}

shop "CREATE TABLE orders (id INTEGER PRIMARY KEY, placed DATE, amount DECIMAL(9,2));
      INSERT INTO orders VALUES (1, '2026-03-01', 30), (2, '2026-03-01', 5)"
nightly
shop "UPDATE orders SET amount = 31.5 WHERE id = 1; INSERT INTO orders VALUES (3, '2026-03-02', 50)"
nightly

sverify-cli contract validate reports.db --table big_orders --rows
sverify-cli query 'SELECT * FROM big ORDER BY id' --file big=reports.db
