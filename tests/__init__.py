"""Without this file, the `tests` package that csv-diff installs would hide ours from `python -m tests.services`."""
