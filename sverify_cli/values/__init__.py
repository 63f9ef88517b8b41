"""One cell or column: text is parsed into values, values are rendered as text, and types are inferred and cast."""
