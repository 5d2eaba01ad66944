"""Scorers that measure how likely a model finds given texts, and do not read a generated reply.

Each declares the texts that it needs (`LogprobRequests` in `declare.py`). The run has the model score those,
and the scorer finds the results in `reply.logprobs` and `reply.tokens`. Log-probabilities are natural ones,
in nats.

    choices.py     `likeliest` and `choice_probability`: multiple choice
    perplexity.py  `perplexity`, of a document or of the answer
    drift.py       `drift`: the KL divergence from the baseline
"""
