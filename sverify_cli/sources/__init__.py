"""Sources: writing versions under guards, and comparing them."""
