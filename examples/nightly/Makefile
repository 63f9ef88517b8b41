# vendor.csv -> the source `orders` -> its changes, and totals made by another tool -> a contract -> a gate for CI.
# Overwrite vendor.csv and run make again: only a true change rebuilds anything.
# As `sverify-cli transaction -- make`, a night that fails the gate leaves `orders` as it was.

export SVERIFY_PROJECT := $(CURDIR)
PINNED = orders@$$(cat orders.version)

.PHONY: gate FORCE
.DELETE_ON_ERROR:

gate: totals.contract.json changes.csv
	sverify-cli contract validate totals.contract.json --data totals.csv
	sverify-cli contract status totals.contract.json --plan totals.py

# This recipe always runs, but the file's time moves only with the version.
orders.version: FORCE
	sverify-cli replace orders vendor.csv --create --if-changed --key id --max-delete 50% --require 'amount >= 0'
	sverify-cli latest orders -o $@

# What changed since this file was last built.
changes.csv: orders.version
	sverify-cli changes $(PINNED) --since-contract changes.cursor.json --or-start --key id \
	    -o $@ --cursor-out changes.cursor.json

# The totals take their real name only after the promises were checked on them.
totals.contract.json: orders.version totals.py
	sverify-cli snapshot $(PINNED) -o orders.csv
	python3 totals.py < orders.csv > totals.new.csv
	sverify-cli contract record totals.new.csv --view totals --plan totals.py --source $(PINNED) \
	    --ensure 'unique(region)' --ensure 'total >= 0' -o totals.new.json
	mv totals.new.csv totals.csv
	mv totals.new.json $@
