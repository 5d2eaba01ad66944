"""Built-in scorers: behaviour."""
