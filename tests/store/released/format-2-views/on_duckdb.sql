-- engine: duckdb
SELECT id, amount / 2 AS half FROM orders
