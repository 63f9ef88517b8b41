"""What must hold for rows: how a rule is written, checked, and exported to other systems."""
