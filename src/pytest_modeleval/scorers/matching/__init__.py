"""Built-in scorers: matching."""
