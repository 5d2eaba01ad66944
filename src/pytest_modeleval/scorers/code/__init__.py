"""Built-in scorers: code."""
