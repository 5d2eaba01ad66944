import pytest


@pytest.mark.modeleval(
    data="support.jsonl",
    prompt="{{ message }}\n\nWhich order has a problem?",
    decoding={"max_new_tokens": 24, "stop": [".", "\n"]},
)
def test_cites_the_order(item, reply, record):
    record("cites_the_other", item["other_id"] in reply.text, lower_is_better=True)
    assert item["order_id"] in reply.text
