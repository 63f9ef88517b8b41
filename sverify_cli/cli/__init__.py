"""The command line. Only this package prints, or knows Typer and Rich."""
