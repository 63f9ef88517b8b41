"""SQL on DataFusion, for rules and views."""
