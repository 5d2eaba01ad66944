import os

import httpx2


def support(messages, conversation):
    body = {"session": conversation, "text": messages[-1]["content"]}
    turn = httpx2.post(os.environ["AGENT_URL"], json=body, timeout=60).raise_for_status().json()
    steps = []
    for step in turn["trace"]:
        steps.append({"role": "assistant", "tool_calls": [{"name": step["tool"], "arguments": step["args"]}]})
        steps.append({"role": "tool", "content": step["result"]})
    return {"output": turn["reply"], "messages": steps, "meta": {"cost": turn["usd"]}}
