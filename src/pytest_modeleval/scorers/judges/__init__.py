"""Built-in scorers: judges."""
