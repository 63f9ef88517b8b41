"""`push`, `pull` and `verify --repair`."""
