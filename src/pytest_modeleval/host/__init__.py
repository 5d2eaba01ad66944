"""The model host: a child process that holds the only copy of a model, and answers jobs.

A model lives in a process of its own so that pytest never imports torch, so that xdist's workers share one
copy, and so that a crash in the model ends the run cleanly.

Read it in this order:

1. `jobs`: what the host is asked to do for one trial of one item.
2. `protocol`, `client` and `server`: how pytest's process and the host talk to each other.
3. `cached_model`: every call of the model goes through the cache. For a model that keeps its conversations,
   `conversations` caches each of them whole.
4. `multi_call`: conversations, pipelines and tool loops. It uses `tools` to run the user's tools, and
   `stopwatch` and `spending` to add up the time, tokens and cost of the calls.
5. `rounds`: how many such jobs run side by side, and when their calls are sent.
6. `simulated_user`: a second model, in a host of its own, that writes the user's messages.
"""
