"""Making the next version of a source."""
