"""DuckDB, for `query` and for views that name it. It answers as it does anywhere, but reaches only our rows."""
