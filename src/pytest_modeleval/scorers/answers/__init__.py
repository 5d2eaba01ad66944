"""Built-in scorers: answers."""
