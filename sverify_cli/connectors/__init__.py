"""The systems outside this program, each in one place."""
