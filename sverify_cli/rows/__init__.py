"""Bags of rows: their equality, hashes, digest and differences. No I/O."""
