"""Making the next version of a source. `write.py` has the path that every write takes."""
