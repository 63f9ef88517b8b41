"""Delta tables: their log, their rows, and commits to them."""
