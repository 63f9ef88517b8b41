"""Bags of rows: their equality, keys, digest and differences. No I/O."""
