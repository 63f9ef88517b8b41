"""PostgreSQL, on the optional `psycopg` package."""
