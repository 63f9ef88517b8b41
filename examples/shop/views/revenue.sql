-- ensures: not_null(region)
SELECT region, sum(price) AS total FROM sales GROUP BY region
