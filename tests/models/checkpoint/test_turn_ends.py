"""A reply ends where the chat template ends a turn, whatever end ids the checkpoint lists."""

import pytest

from pytest_modeleval.models.checkpoint.template import ChatTemplate
from pytest_modeleval.models.engine import shared_prefix
from tests.models.engine.reference import ask, chat, open_model
from tests.tiny_models import END, save_tiny_model, tiny_tokenizer

TAGS = ["<|eot|>", "<|user|>", "<|assistant|>", "<|done|>", "<|call|>", "\n\n"]
TEMPLATE = (
    "{%% for m in messages %%}<|{{ m.role }}|>%s{{ m.content }}"
    "{%% for call in m.tool_calls or [] %%}{{ call.function | tojson }}{%% endfor %%}%s{%% endfor %%}"
    "{%% if add_generation_prompt %%}<|assistant|>{%% else %%}%s{%% endif %%}"
)


def save(folder, after_turn, before_content="", at_the_end=""):
    tokenizer = tiny_tokenizer(TEMPLATE % (before_content, after_turn, at_the_end))
    tokenizer.add_tokens(TAGS, special_tokens=True)
    save_tiny_model(folder, tokenizer=False, vocab_size=len(tokenizer))
    tokenizer.save_pretrained(folder)
    return tokenizer


def test_a_reply_does_not_run_on_past_the_end_of_its_turn(tmp_path, monkeypatch):
    tokenizer = save(tmp_path, "<|eot|>")
    script = iter(tokenizer.encode(f"4<|eot|>2{END}", add_special_tokens=False))
    monkeypatch.setattr(shared_prefix, "deliver_tokens", lambda _, jobs: jobs[0].add_token(next(script)))
    [reply] = ask(tmp_path, [chat("What is two and two?")])
    assert (reply.output, reply.finish_reason) == ("4", "stop")


@pytest.mark.parametrize(
    ("template", "learnt"),
    [
        ({"after_turn": "\n\n<|eot|>\n"}, {"<|eot|>"}),
        ({"after_turn": "<|eot|>", "at_the_end": END}, {"<|eot|>"}),
        ({"after_turn": "<|eot|>", "at_the_end": "<|assistant|>"}, {"<|eot|>"}),
        ({"after_turn": ""}, {"<|user|>"}),
        ({"after_turn": "{{ '<|call|>' if m.tool_calls else '<|eot|>' }}"}, {"<|eot|>", "<|call|>"}),
        ({"after_turn": f"<|done|>{END}"}, set()),
        (
            {"after_turn": "<|done|>", "before_content": "{{ m.reasoning ~ '<|done|>' if m.reasoning }}"},
            {"<|user|>"},
        ),
    ],
)
def test_the_ends_that_are_learnt_are_recorded(tmp_path, template, learnt):
    tokenizer = save(tmp_path, **template)
    end_ids = open_model(tmp_path).identity.tokenizer.end_ids
    assert set(tokenizer.convert_ids_to_tokens(end_ids)) == {END, *learnt}


@pytest.mark.parametrize(
    ("turn", "added", "learnt"),
    [
        ("### {{ m.role }}: {{ m.content }}\n", "###", []),
        ("{{ m.role }}: {{ m.content }}\n", "user", []),
        ("{{ m.role }}: {{ m.content }}<fin>", "<fin>", ["<fin>"]),
        (END + "{{ m.role }}: {{ m.content }}<fin>", "<fin>", ["<fin>"]),
    ],
)
def test_an_added_token_that_is_not_special_ends_a_reply_only_if_it_is_a_tag(turn, added, learnt):
    tokenizer = tiny_tokenizer(f"{{% for m in messages %}}{turn}{{% endfor %}}")
    tokenizer.add_tokens([added])
    assert tokenizer.convert_ids_to_tokens(list(ChatTemplate(tokenizer, "tuned", [END]).end_ids)) == learnt
