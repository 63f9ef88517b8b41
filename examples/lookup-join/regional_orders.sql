-- requires orders: amount >= 0
-- requires orders: unique(id)
-- requires countries: unique(country)
-- ensures: unique(id)
-- on_violation: quarantine
SELECT id, region, amount FROM orders JOIN countries USING (country)
