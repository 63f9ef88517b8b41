"""Where versions are kept: the project directory, or memory."""
