"""Log-probability requests to a server.

With the model's tokenizer, a request is encoded exactly as for a checkpoint, and the server is sent token
ids. Both then score the same tokens, after the same first token and in the same windows. Without it, the
server is sent text, and tokenizes that as it likes. The run records which it was, as `Identity.logprobs`.

Read it in this order:

1. `server`: chooses between the two ways, and refuses what the chosen one cannot serve.
2. `tokenizer`: loads the tokenizer that the user names, without its model.
3. `by_ids`: finds a route by which the server scores ids, checks it and the tokenizer, and makes replies.
4. `routes`: the routes of vLLM, of SGLang and of any server that echoes a prompt. `llama_cpp` is one more.
5. `by_text`: the way without a tokenizer.

`echo` reads the echoed prompts that 4 and 5 both use.
"""
