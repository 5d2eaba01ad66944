"""The kinds of model that can be evaluated. Each kind is a *backend*.

Read `backend` first: it says what a backend declares, and what its models must do. Then any of these:

- `function`: a Python function. `user_code` imports and calls it, as it does pipelines and tools.
- `endpoint/`: a server with OpenAI's API. It and `function` build on `asynchronous`.
- `checkpoint/` and `engine/`: weights that we run ourselves.
- `serving/`: weights that vLLM, SGLang or llama.cpp runs, in a server that we start.
- `replay`: a file of replies that were made elsewhere. `batch_results` reads those of APIs' batch jobs.

The rest read what any model wrote:

- `tool_calls` finds the tool calls in a reply. `call_format` learns how a chat template writes them,
  and `known_calls` has the forms of well-known families.
- `agent_messages` reads the steps that an agent reports, and recorded conversations.
- `opened_reasoning` finds replies that were cut off inside reasoning, but hold no tag to show it.
"""
