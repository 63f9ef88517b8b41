-- requires orders: amount >= 0
-- ensures: unique(id)
-- ensures: amount > 10
-- on_violation: quarantine
SELECT id, amount FROM orders WHERE amount > 10
