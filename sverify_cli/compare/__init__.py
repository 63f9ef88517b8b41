"""Two bags compared. Nothing here knows of versions or log entries."""
