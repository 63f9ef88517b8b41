"""SQL on two engines. Each is given a query's text and a way to find tables."""
