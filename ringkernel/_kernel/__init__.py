"""One launched actor: its messages, its lifecycle and its state."""
