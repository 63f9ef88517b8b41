-- requires orders: unique(id)
-- ensures: not_null(id)
-- ensures: amount > 10
SELECT * FROM orders WHERE amount > 10
