import pytest


@pytest.mark.modeleval(
    data="support.jsonl",
    prompt='A customer wrote: "{{ message }}"\nApologise in one sentence, and mention the order number.',
    decoding={"max_new_tokens": 32},
)
def test_cites_the_order(item, reply, record):
    record("apologises", any(word in reply.text.lower() for word in ("sorry", "apolog")))
    assert item["order_id"] in reply.text
