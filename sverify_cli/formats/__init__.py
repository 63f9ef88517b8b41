"""The files that users bring and get. Text is parsed as text, then converted strictly."""
