-- requires orders: amount >= 0
-- ensures: unique(id)
-- on_violation: quarantine
SELECT id, amount FROM orders
