SELECT region, sum(amount) AS total FROM regional_orders GROUP BY region ORDER BY region
