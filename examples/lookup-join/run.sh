#!/bin/sh
# A view with a lookup join that sets bad rows aside, and a second view on top of it.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SVERIFY_PROJECT="$scratch"
cd "$(dirname "$0")"
set -x

sverify-cli source init orders orders.csv
sverify-cli source init countries countries.csv
sverify-cli refresh region_totals.sql regional_orders.sql
sverify-cli quarantine regional_orders

# Mend the orders and change the lookup table: both sides of the join move, and the view follows from the changes.
sverify-cli apply orders --delete-row 2,FR,-5 --insert-row 2,FR,5 --delete-row 3,US,8
sverify-cli apply countries --delete-row US,Americas --insert-row 'US,North America'
sverify-cli refresh region_totals.sql regional_orders.sql --audit --exit-code
sverify-cli snapshot region_totals
