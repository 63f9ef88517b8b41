"""Views: SQL files whose rows are kept up to date from the change of their inputs."""
