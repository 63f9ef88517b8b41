SELECT o.id, c.region, p.price
FROM orders o JOIN customers c ON c.id = o.customer JOIN prices p USING (product)
