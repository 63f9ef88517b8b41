"""DataFusion, for rules and for views that name no engine. It is trusted only with what tests have covered."""
