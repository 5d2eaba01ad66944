"""Built-in scorers: logprobs."""
