"""A transformers checkpoint without its weights in memory: its files, identity, tokenizer and chat template.

Nothing here imports torch or the engine, so it serves whichever program runs the weights. torch must still
be installed for `architecture`, since transformers' tables of models need it. Read in this order:

1. `source` finds the folder that a name stands for, on disk or on the hub.
2. `files` lists the files that inference reads, and checks that they are whole. `identity` hashes them,
   and `stamps` tells whether they have changed since.
3. `architecture` reads what the configuration says of the model: context, vocabulary and end tokens.
4. `tokenizer` loads the tokenizer. `template` renders messages with the chat template, and `markup` learns
   from that template how the model writes reasoning and tool calls, and `turn_ends` how it ends a reply.
5. `prompter` uses all of those to turn a request into token ids, which `encoded` describes.
6. `growing_text` turns the tokens that the model writes back into text, and `output` finds stop strings.
7. `reader` ties these together for a backend, and answers from the cache where it can.

Importing transformers takes seconds. Only `architecture`, `tokenizer` and `prompter` import it, and `reader`
puts that off until it must. A change here that alters a reply or a refusal needs a new `ENGINE_VERSION`, in
`models/engine/model.py`.
"""
