"""SQL, which DuckDB runs. It answers as it does anywhere, but reaches only the rows that it is given."""
