"""Four stand-ins for models, so that the example runs in seconds. Each adds, and has its own faults."""


def _reply(messages, is_wrong, tokens):
    a, b = map(int, messages[-1]["content"].split(" + "))
    return {"output": str(a + b + is_wrong(a, b)), "prompt_tokens": 20 + a, "output_tokens": tokens + b}


def current(messages):
    return _reply(messages, lambda a, b: a * b % 4 == 1 or a + b > 40, tokens=40)


def large(messages):
    return _reply(messages, lambda a, b: a + b > 44 or (a, b) in ((7, 8), (9, 6)), tokens=90)


def medium(messages):
    return _reply(messages, lambda a, b: a + b > 44 or (a, b) in ((3, 9), (8, 8), (17, 5)), tokens=50)


def small(messages):
    return _reply(messages, lambda a, b: a * b % 4 == 1 or a + b > 34, tokens=20)
