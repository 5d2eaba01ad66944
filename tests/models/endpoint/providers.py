"""Providers as their documents, source and users describe them. Each is a `FakeServer`'s `answer`."""

import json

from tests.servers import Response, last_text

COMMON = {"model", "messages", "prompt", "stream", "stop", "tools", "temperature", "top_p", "max_tokens"}
PENALTIES = {"frequency_penalty", "presence_penalty"}


def words(body):
    return len(json.dumps([body.get("prompt"), body.get("messages"), body.get("tools")]).split())


def reply(body, content=None, finish="stop", usage=None, **message):
    """Echoes the prompt, with the seed or else a running number when it samples. A word is a token."""
    if content is None:
        reply.count = getattr(reply, "count", 0) + 1
        content = last_text(body)[:20] + (f" {reply.count}" if body.get("temperature", 1) else "")
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return Response({"choices": [choice], "usage": {"prompt_tokens": words(body)} | (usage or {})})


def rejected(text, status=400):
    return Response({"error": {"message": text}}, status)


def strict(*known, then=reply):
    def answer(body):
        unknown = sorted(body.keys() - COMMON - set(known))
        return rejected(f"unknown fields: {unknown}", 422) if unknown else then(body)

    return answer


def claude(body):
    if {"temperature", "top_p"} <= body.keys():
        return rejected("Give temperature or top_p, not both.")
    return reply(body)


def claude_opus(body):
    """Opus 4.7 and later."""
    for name, default in [("temperature", 1), ("top_p", 1), ("top_k", None)]:
        if body.get(name, default) != default:
            return rejected(f"`{name}` is deprecated for this model.")
    return claude(body)


def tgi(body):
    return reply(body) if body.get("top_p", 0.5) < 1 else rejected("top_p is out of range", 422)


def no_penalties(body):
    return rejected("This model has no penalties.") if PENALTIES & body.keys() else reply(body)


def old_vllm(body):
    return rejected("top_k is -1 or at least 1") if body.get("top_k") == 0 else top_k(body)


def top_k(body):
    return reply(body | {"temperature": 0} if body.get("top_k") == 1 else body)


def _mistral(body):
    greedy_with_cut = body.get("temperature") == 0 and body.get("top_p", 1) != 1
    return rejected("greedy sampling takes no top_p") if greedy_with_cut else reply(body)


def _gemini(body):
    """Its reasoning is in the total alone, which ends a little short of the budget."""
    if last_text(body) != "hard":
        return reply(body)
    total = words(body) + body["max_tokens"] - 4
    return reply(body, "so", "length", {"completion_tokens": 1, "total_tokens": total})


def _openai_reasoning(body):
    if body.get("temperature", 1) != 1 or body.keys() & {"top_p", "stop"}:
        return rejected("Only the default is supported.")
    budget = body["max_completion_tokens"]
    hidden = 0 if body.get("reasoning_effort") == "none" else min(budget, 100)
    usage = {
        "completion_tokens": min(budget, hidden + 5),
        "completion_tokens_details": {"reasoning_tokens": hidden},
    }
    return reply(body, "", "length", usage) if hidden == budget else reply(body, usage=usage)


def openai_reasoning(body):
    if "max_tokens" in body:
        return rejected("This model takes max_completion_tokens, not max_tokens.")
    return strict("max_completion_tokens", "seed", "reasoning_effort", then=_openai_reasoning)(body)


def gpt_5_6(body):
    """It reasons by default. Only without reasoning does it take tools or sampling settings."""
    if body.get("reasoning_effort") == "none" and "max_tokens" not in body:
        return strict("max_completion_tokens", "seed", "reasoning_effort")(body)
    if "tools" in body:
        return rejected("Function tools with reasoning_effort are not supported in /v1/chat/completions.")
    return openai_reasoning(body)


def ollama(body, context=1100):
    """Ignores what it does not know, reasons by default, templates plain prompts and cuts long ones."""
    usage = {"prompt_tokens": min(context, words(body) + 8)}
    return reply(body, usage=usage, reasoning=None if body.get("reasoning_effort") == "none" else "hm")


def sglang_deepseek(body):
    return reply(
        body, reasoning_content="hm" if body.get("chat_template_kwargs", {}).get("thinking") else None
    )


gemini = strict("reasoning_effort", then=_gemini)
mistral = strict(*PENALTIES, then=_mistral)
transformers = strict(*PENALTIES, "seed", "generation_config")
