"""What the commands do. `Project` and `StaticSource` only call these."""
