"""The chat completions of vLLM 0.36 and SGLang 1.0, as their source has them. A word or a tag is a token.

Each takes `write(prompt, adapter)`, which stands for the model: it gets the rendered prompt, and gives text.
"""

import re

from tests.models.endpoint.providers import rejected
from tests.servers import FakeServer, Response

SPECIAL = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|START|>", "<|END|>")
BASE, ADAPTER = "org/base", "tuned"
REPLY_HEADER = "<turn>assistant "


def tokens(text):
    return re.findall(r"<[^<>]*>|[^\s<]+", text)


def render(messages, tools=None, *, add_generation_prompt=True, leave_open=False, before_last_reply=""):
    """Like Qwen3's template, it shows earlier reasoning, and may put more before the last reply's text."""
    text = f"<turn>tools {tools}<end>" if tools else ""
    for message in messages:
        text += f"<turn>{message['role']} "
        if message.get("reasoning_content"):
            text += f"<think>{message['reasoning_content']}</think>"
        elif message["role"] == "assistant" and message is messages[-1]:
            text += before_last_reply
        text += f"{message['content']}<end>"
    if leave_open:
        return text.removesuffix("<end>")
    return text + REPLY_HEADER * add_generation_prompt


def detokenized(written, body):
    if body.get("skip_special_tokens", True):
        for token in SPECIAL:
            written = written.replace(token, "")
    return written


def responding(prompt, written, **message):
    # The end token is counted, and not shown.
    usage = {"prompt_tokens": len(tokens(prompt)), "completion_tokens": len(tokens(written)) + 1}
    return Response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})


def listing(owner):
    cards = [{"id": BASE, "parent": None}, {"id": ADAPTER, "parent": BASE}]
    return Response({"data": [card | {"owned_by": owner} for card in cards]})


def vllm(write, reasoning_parser=False, before_last_reply=""):
    def answer(body):
        if body["model"] not in (BASE, ADAPTER):
            return rejected(f"The model `{body['model']}` does not exist.", 404)
        if not isinstance(body.get("skip_special_tokens", True), bool):
            return rejected("skip_special_tokens: Input should be a valid boolean")
        leave_open = body.get("continue_final_message", False)
        add_generation_prompt = body.get("add_generation_prompt", True)
        if leave_open and add_generation_prompt:
            return rejected("continue_final_message cannot go with add_generation_prompt")
        messages = [{"reasoning_content": message.get("reasoning")} | message for message in body["messages"]]
        prompt = render(
            messages,
            body.get("tools"),
            add_generation_prompt=add_generation_prompt,
            leave_open=leave_open,
            before_last_reply=before_last_reply,
        )
        written = write(prompt, body["model"] == ADAPTER)
        text = detokenized(written, body)
        if not reasoning_parser:
            return responding(prompt, written, content=text, reasoning=None)
        reasoning, _, content = text.removeprefix("<think>").rpartition("</think>")
        return responding(prompt, written, content=content or None, reasoning=reasoning or None)

    return FakeServer(answer, models=listing("vllm"), sees_probes=True)


def sglang(write, owner="sglang"):
    def answer(body):
        # Whatever stands before the colon is not looked at.
        adapter = body["model"].partition(":")[2]
        if adapter not in ("", ADAPTER):
            return rejected(f"LoRA adapter {adapter} has never been loaded")
        if not isinstance(body.get("skip_special_tokens", True), bool):
            return rejected("skip_special_tokens: Input should be a valid boolean")
        *messages, last = body["messages"]
        prefill = ""
        if last["role"] != "assistant":
            messages.append(last)
        elif body.get("continue_final_message"):
            prefill = last["content"]
        else:
            messages.append(last | {"role": "user"})
        prompt = render(messages, body.get("tools")) + prefill
        written = write(prompt, bool(adapter))
        return responding(prompt, written, content=detokenized(written, body), reasoning_content=None)

    return FakeServer(answer, models=listing(owner), sees_probes=True)
