#!/bin/sh
# The main job, in a scratch directory: version a table, keep a view of it, read the view's contract.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")"/*.csv "$(dirname "$0")"/*.sql "$(dirname "$0")"/night.sh "$scratch"
cd "$scratch"
export SVERIFY_PROJECT=.

step() { printf '\n# %s\n' "$1"; }
run() {
    echo "\$ sverify-cli $*"
    sverify-cli "$@"
}

step "Make a source, and a view of it"
run source init orders orders.csv
run refresh big_orders.sql

step "Change two rows: the view is updated from exactly that change"
run apply orders --insert-row 3,50 --delete-row 1,30
run changes orders --since 0
run refresh big_orders.sql -o big_orders.parquet
run snapshot big_orders

step "The output carries its contract"
run contract show big_orders.parquet
run contract validate big_orders.parquet --rows

step "A failed delivery is refused; a good one gives only what changed"
run replace orders failed.csv || [ $? -eq 3 ]
run replace orders tonight.csv --key id
run changes orders --since 1 --key id

step "Any version answers questions"
run query 'SELECT count(*) AS orders, sum(amount) AS total FROM "orders@previous"'

step "The contract knows that its output is now out of date"
run contract status big_orders.parquet || [ $? -eq 1 ]
run log orders

step "A night of two feeds is one transaction. The second is bad, so every table stays as it was"
run source init regions regions.csv --key id
run source list
run transaction -- sh night.sh || [ $? -eq 3 ]
run source list

step "The refusal is on record, and one page says how every feed is doing"
run status || [ $? -eq 1 ]
run report -o "$OLDPWD/health.html"
