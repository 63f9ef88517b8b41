"""Tables in SQLite and PostgreSQL: reading them, and changing their rows and their shape."""
