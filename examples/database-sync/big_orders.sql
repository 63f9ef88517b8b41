-- ensures: not_null(id)
-- ensures: unique(id)
-- ensures: amount > 10
SELECT * FROM orders WHERE amount > 10
