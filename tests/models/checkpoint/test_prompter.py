import json
from dataclasses import replace

import pytest
from tokenizers import Tokenizer, processors
from transformers import PreTrainedTokenizerFast

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint.architecture import read_architecture
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.checkpoint.prompter import Prompter
from tests.models.engine.reference import Reference, ask, chat, open_model, plain
from tests.tiny_models import BOS, CHAT_TEMPLATE, END, save_tiny_model, tiny_tokenizer

TOOLS = ({"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}},)
BARE = "{% for message in messages %}{{ message.content }}{% endfor %}"
USERS_ONLY = "{{ tools }}{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
SCRATCH = CHAT_TEMPLATE.replace(
    "{{ message.content }}",
    "{% if message.reasoning %}OPEN{{ message.reasoning }}CLOSE{% endif %}{{ message.content }}",
)
BACKWARDS = CHAT_TEMPLATE.replace("call.function | tojson", "call.function.arguments ~ call.function.name")


def prompter(folder):
    checkpoint = find_checkpoint(ModelOptions(str(folder)))
    return Prompter(checkpoint.tokenizer, read_architecture(checkpoint))


def text_of(folder, request):
    return tiny_tokenizer().decode(list(prompter(folder).encode(request).prompt))


def test_there_is_one_bos(tiny):
    assert text_of(tiny, chat("Hi")) == f"{BOS}<|start|>user\nHi{END}\n<|start|>assistant\n"
    assert text_of(tiny, plain("Hi")) == text_of(tiny, plain(f"{BOS}Hi")) == f"{BOS}Hi"


def test_a_tokenizer_saved_for_training_neither_cuts_pads_nor_ends_a_prompt(tiny, tmp_path):
    file = str(save_tiny_model(tmp_path) / "tokenizer.json")
    saved = Tokenizer.from_file(file)
    saved.enable_truncation(4)
    saved.enable_padding(length=500)
    saved.model.dropout = 0.9
    saved.post_processor = processors.TemplateProcessing(
        f"{BOS} $A {END}", special_tokens=[(BOS, 0), (END, 1)]
    )
    saved.save(file)
    settings = tmp_path / "tokenizer_config.json"
    leaks = {"model_max_length": 4, "split_special_tokens": True}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | leaks))

    for request in (plain("the capital of France " * 9), chat("the capital of France " * 9)):
        assert prompter(tmp_path).encode(request) == prompter(tiny).encode(request)


VARIED = [
    chat("Hi"),
    plain("Hi \ud83d"),
    plain("Answer: ", continuations=("Paris", "日本")),
    plain("Hi", thinking=True),
    replace(plain("Answer:\n", continuations=(" two", "é four")), verbatim=True, per_token=True),
    plain("Hi", max_new_tokens=9999),
    replace(plain("", continuations=("The capital of France",)), verbatim=True, window=2, per_token=True),
    replace(chat("Hi", continuations=("yes", "no")), per_token=True),
]


def told(results):
    return [str(result) if isinstance(result, ModelError) else result for result in results]


@pytest.mark.parametrize("characters", [1, 40, 10**6])
def test_requests_are_encoded_together_as_transformers_encodes_each(tiny, monkeypatch, characters):
    one_by_one = prompter(tiny)
    one_by_one.tokenizer.backend = None
    expected = told(one_by_one.encode_all([request])[0] for request in VARIED)
    monkeypatch.setattr("pytest_modeleval.models.checkpoint.prompter._CHARACTERS_AT_ONCE", characters)

    assert told(prompter(tiny).encode_all(VARIED)) == expected
    assert prompter(tiny).check(VARIED) == one_by_one.check(VARIED)
    assert list(one_by_one.check(VARIED).refused) == [1, 3, 5]


@pytest.mark.parametrize(("room", "made_again"), [(10**6, [0, 2, 4, 6]), (1, [0, 2, 3, 4, 5, 6, 7])])
def test_the_run_encodes_only_what_the_check_has_not_kept(tiny, monkeypatch, room, made_again):
    expected = told(prompter(tiny).encode_all(VARIED))
    monkeypatch.setattr("pytest_modeleval.models.checkpoint.prompter._MOST_KEPT_BYTES", room)
    checked, rendered = prompter(tiny), []
    checked.check([replace(request, seed=7) for request in VARIED[1::2]])
    render = checked._prompt_text
    monkeypatch.setattr(checked, "_prompt_text", lambda request: rendered.append(request) or render(request))

    assert told(checked.encode_all(VARIED)) == expected
    assert rendered == [VARIED[position] for position in made_again]


def test_a_tokenizer_class_with_rules_of_its_own_keeps_them(tiny, monkeypatch):
    class Shouting(PreTrainedTokenizerFast):
        def _encode_plus(self, text, **settings):
            return super()._encode_plus(text.upper(), **settings)

    expected = prompter(tiny).encode(plain("PARIS"))
    monkeypatch.setattr("pytest_modeleval.models.checkpoint.tokenizer.AutoTokenizer", Shouting)
    assert prompter(tiny).encode(plain("Paris")) == expected


def test_the_template_gets_a_fixed_date(tmp_path):
    template = "\n {% if strftime_now is defined %}{{ strftime_now('%d %b %Y, %A %B %-d %H:%M') }}{% endif %}"
    save_tiny_model(tmp_path, chat_template=template + BARE)
    assert text_of(tmp_path, chat("Hi")) == "\n01 Jan 2025, Wednesday January 1 00:00Hi"


def test_thinking_and_tools_go_to_the_template(tiny):
    assert text_of(tiny, chat("Hi", thinking=True)).endswith("assistant\n<think>\n")
    assert text_of(tiny, chat("Hi", thinking=False)).endswith("assistant\n")
    assert '"name": "look_up"' in text_of(tiny, replace(chat("Hi"), tools=TOOLS))


def test_reasoning_that_the_template_opened_is_not_an_answer(tiny):
    [reply] = ask(tiny, [chat("Hi", thinking=True, max_new_tokens=5)])
    assert reply.cut_off
    assert reply.output.startswith("<think>")
    assert len(reply.output) > len("<think>")
    assert reply.text == ""


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ((), "<think>a</think><tool_call>b</tool_call>c"),
        (("<|start|>",), "<think>a</think><tool_call>b</tool_call>"),
    ],
)
def test_special_tokens_are_dropped_unless_they_mean_something(tiny, stop, expected):
    request, made = chat("Hi", stop=stop), prompter(tiny)
    output = made.output(request, made.encode(request))
    for token in tiny_tokenizer().encode("<think>a</think><pad><tool_call>b</tool_call><|start|>c"):
        output.add(token)
    assert output.finish()[0] == expected


def test_reasoning_that_the_template_opens_in_a_markup_of_its_own_is_not_an_answer(tmp_path):
    template = SCRATCH.replace("OPEN", "<pad>").replace("CLOSE", "</pad>").replace("<think>\n", "<pad>")
    [reply] = ask(save_tiny_model(tmp_path, chat_template=template), [chat("Hi", thinking=True)])
    assert (reply.template_tags, reply.output[:5], reply.text) == (["<pad>", "</pad>"], "<pad>", "")
    assert reply.saying("<pad>Oslo?</pad>Bergen").text == "Bergen"


def test_a_reply_that_is_read_back_opens_its_reasoning_once(tiny):
    request = replace(chat("Hi", thinking=True), continuations=("<think>Hm.</think>Yes",), per_token=True)
    encoded = prompter(tiny).encode(request)
    assert tiny_tokenizer().decode([*encoded.prompt, *encoded.continuations[0]]).count("<think>") == 1


def test_a_suite_s_tags_are_kept_and_shield_stop_strings(tiny):
    request, made = chat("Hi", stop=("?",), reasoning_tags=("<pad>", "<|start|>")), prompter(tiny)
    output = made.output(request, made.encode(request))
    for token in tiny_tokenizer().encode("<pad>Oslo?<|start|>Bergen?"):
        output.add(token)
    assert output.finish()[0] == "<pad>Oslo?<|start|>Bergen"


@pytest.mark.parametrize(
    ("template", "asked", "message"),
    [
        (None, chat("Hi"), "has no chat template. Set chat = false .* --modeleval-tokenizer"),
        (BARE, chat("Hi", thinking=True), "has no thinking mode"),
        (BARE + "<think>\n", chat("Hi", thinking=False), "always thinks"),
        (BARE, replace(chat("Hi"), tools=TOOLS), "ignores tools"),
        (USERS_ONLY, replace(chat("Hi"), tools=TOOLS), "no `tool` role"),
        (BACKWARDS, replace(chat("Hi"), tools=TOOLS), "writes a tool call that cannot be read back"),
        (SCRATCH.replace("OPEN", "").replace("CLOSE", " "), chat("Hi"), "Name its tags in .decoding."),
        (
            BARE + "{% if add_generation_prompt %}<ponder:think>{% endif %}",
            chat("Hi"),
            "opens reasoning with",
        ),
        ("Hello", chat("Hi"), "drops the user's text"),
        (USERS_ONLY, plain([{"role": "system", "content": "Be brief."}, *chat("Hi").prompt]), "drops system"),
        ("{{ raise_exception('Roles must alternate') }}", chat("Hi"), "rejects .*Roles must alternate"),
        (BARE, chat(""), "the prompt is empty"),
        (CHAT_TEMPLATE, plain("Hi", thinking=True), "Set chat = true"),
        (CHAT_TEMPLATE, chat("Hi \ud83d"), r"half a character \('\\ud83d'\)"),
        (CHAT_TEMPLATE, plain("Hi", continuations=("yes", "")), "choices is empty"),
        (CHAT_TEMPLATE, plain("Hi", max_new_tokens=2046), r"3 tokens and max_new_tokens \(2046\) .* 2048"),
        (CHAT_TEMPLATE, plain("z" * 2040, continuations=("z" * 9,)), "its longest choice"),
    ],
)
def test_a_request_that_cannot_be_served_is_refused_by_position(tmp_path, template, asked, message):
    model = open_model(save_tiny_model(tmp_path, chat_template=template))
    requests = [plain("Fine"), asked]

    refused = model.check(requests).refused
    fine, failed = model.submit(requests)

    assert refused == {1: str(failed.exception(60))}
    with pytest.raises(ModelError, match=message):
        failed.result()
    assert fine.result(60).output
    model.close()


def test_a_prompt_and_budget_that_just_fit_are_served(tmp_path):
    folder = save_tiny_model(tmp_path, "gpt2", n_positions=16)
    fits, too_long = plain("z" * 9, max_new_tokens=6), plain("z" * 9, max_new_tokens=7)
    assert list(open_model(folder).check([fits, too_long]).refused) == [1]
    assert ask(folder, [fits])[0].output_tokens == 6


def test_a_token_that_the_model_lacks_is_refused(tmp_path):
    refused = open_model(save_tiny_model(tmp_path, vocab_size=270)).check([plain("the capital")]).refused
    assert "knows only 270 ids" in refused[0]


def test_the_digest_covers_prompt_tokens_and_nothing_else(tiny, tmp_path):
    model = open_model(tiny)
    tokens = model.check([chat("a"), chat("b")]).tokens
    assert (
        model.check([chat("a", seed=1, max_new_tokens=9999), chat("b", continuations=("c",))]).tokens
        == tokens
    )
    assert (
        open_model(save_tiny_model(tmp_path / "same", "gpt2")).check([chat("a"), chat("b")]).tokens == tokens
    )
    others = [[chat("b"), chat("a")], [chat("a"), chat("b", thinking=True)]]
    others.append([chat("a"), replace(chat("b"), tools=TOOLS)])
    assert tokens not in [model.check(requests).tokens for requests in others]
    other = open_model(save_tiny_model(tmp_path / "other", chat_template=BARE))
    assert other.check([chat("a"), chat("b")]).tokens != tokens
    assert other.identity.tokenizer.probe != model.identity.tokenizer.probe


def test_a_token_that_spans_context_and_choice_is_scored_whole(tiny):
    reference = Reference(tiny)
    assert len(reference.ids("Answer: Paris")) == len(reference.ids("Answer: ")), "the space joins the word"
    options = ("Paris", "zq", " four")

    bare, spaced = ask(
        tiny, [plain("Answer:", continuations=options), plain("Answer: ", continuations=options[:2])]
    )

    for option in options:
        ids = reference.ids(f" {option.strip()}")[1:]
        assert bare.logprobs[option] == pytest.approx(
            reference.logprob(reference.ids("Answer:"), ids), rel=1e-4
        )
    assert spaced.logprobs == pytest.approx(
        {option: bare.logprobs[option] for option in options[:2]}, rel=1e-4
    )


def test_choices_follow_a_chat_prompt_without_a_space(tiny):
    reference, request = Reference(tiny), chat("Hi", continuations=("zq", "q"))
    for option, logprob in ask(tiny, [request])[0].logprobs.items():
        expected = reference.logprob(reference.ids(request.prompt), reference.ids(option)[1:])
        assert logprob == pytest.approx(expected, rel=1e-4)
