"""Built-in scorers: text."""
