"""A copy of a project in a directory or a bucket. docs/remotes.md states its layout, which is a stored format."""
