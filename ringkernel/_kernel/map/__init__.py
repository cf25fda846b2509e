"""`map` and `broadcast`."""
