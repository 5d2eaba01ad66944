"""Learns from a chat template which tokens end the assistant's turn.

A model that is tuned with a template learns to end its turn as the template does. Its configuration often
keeps the end-of-sequence ids of the base model, and it would then run on into turns that it makes up. So we
render a reply, and look at the *tags* after it: the tokens that were added to the vocabulary.

    as the last message        before the user's next one    the turn ends with
    answer<|im_end|>           answer<|im_end|><|im_start|>  <|im_end|>
    answer<|end|><|eos|>       answer<|end|><|user|>         <|end|>, as the end of the text is no help
    answer                     answer<|user|>                <|user|>, as there is nothing else
    answer<|return|>           answer<|end|><|start|>        <|return|>, as only the last turn is as written
    answer<|done|><|eos|>      answer<|done|><|eos|><|user|> <|eos|>, which is known, so nothing is added

A turn that calls a tool may end with a tag of its own.
"""

import re
from collections.abc import Collection

from pytest_modeleval.models.call_format import NAME
from pytest_modeleval.models.checkpoint.markup import (
    ANSWER,
    PLAIN_REPLY,
    QUESTION,
    REASONING_FIELDS,
    THOUGHT,
    TOOLS,
    Render,
    messages_with_tool_result,
)
from pytest_modeleval.records import Message

_QUESTION: Message = {"role": "user", "content": QUESTION}


def unlisted_turn_ends(render: Render, tags: Collection[str], end_tokens: Collection[str]) -> set[str]:
    """The `tags` that end a turn of the assistant's, and that `end_tokens` lack."""
    if not tags:
        return set()
    # Longest first, since one tag may begin another.
    any_tag = re.compile("|".join(map(re.escape, sorted(tags, key=len, reverse=True))))

    def after(word: str, messages: list[Message], tools: Collection[object] = ()) -> str:
        text = render(messages, list(tools), thinking=True, add_generation_prompt=False)
        return text.rpartition(word)[2] if word in text else ""

    def ends_reply(text: str, ends: Collection[str]) -> bool:
        return any(token in text for token in ends)

    # A tag that also closes reasoning would end the reply before its answer.
    after_thought = after(THOUGHT, [_QUESTION, PLAIN_REPLY | REASONING_FIELDS]).partition(ANSWER)[0]
    inside_a_reply = set(any_tag.findall(after_thought))

    def tags_in(text: str) -> list[str]:
        return [tag for tag in any_tag.findall(text) if tag not in inside_a_reply]

    at_the_end = after(ANSWER, [_QUESTION, PLAIN_REPLY])
    before_next_turn = after(ANSWER, [_QUESTION, PLAIN_REPLY, _QUESTION]).partition(QUESTION)[0]
    turn_ends = set()
    # An end token that only opens the user's next turn is not one that the model has learnt to write.
    is_closed_by_a_tag = tags_in(at_the_end) and not ends_reply(at_the_end, end_tokens)
    if is_closed_by_a_tag or not ends_reply(before_next_turn, end_tokens):
        candidates = tags_in(at_the_end) or tags_in(before_next_turn)
        turn_ends.update(candidates[:1])

    # A template that does not close an answer's turn does not close a call's, whose last tag is then its own.
    if tags_in(at_the_end):
        after_call = after(NAME, messages_with_tool_result()[:2], TOOLS).rstrip()
        shows_call = QUESTION not in after_call
        if shows_call and not ends_reply(after_call, {*end_tokens, *turn_ends}):
            turn_ends.update(tag for tag in tags_in(after_call) if after_call.endswith(tag))
    return turn_ends - set(end_tokens)
