SELECT to_char(joined, '%Y-%m') AS month FROM customers
