"""Other ways to write the expressions that DataFusion 55 gets wrong, or cannot run without its simplifier."""
