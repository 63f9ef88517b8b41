# Run it as: sverify-cli transaction -- make nightly
.PHONY: nightly orders customers prices
.SILENT:
LOAD = sverify-cli replace $@ inbox/$@.csv --create --if-changed

nightly: revenue.csv

orders:
	$(LOAD) --key id --partition day --require 'references(customer, customers.id)'
customers:
	$(LOAD) --key id
prices:
	$(LOAD) --key product

revenue.version: orders customers prices
	sverify-cli refresh -q views
	sverify-cli latest -q revenue -o $@
revenue.csv: revenue.version
	sverify-cli snapshot revenue@$$(cat $<) -o $@
