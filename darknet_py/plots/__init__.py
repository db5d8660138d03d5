"""Charts, through matplotlib."""
