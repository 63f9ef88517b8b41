-- engine: datafusion
SELECT id, name FROM customers
