"""Replies are rendered by each chat template that trl ships, fed in as tokens, and read back."""

import re
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import pytest

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint.architecture import read_architecture
from pytest_modeleval.models.checkpoint.encoded import common_length
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.checkpoint.prompter import Prompter
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.tool_calls import Call, Malformed, read_calls
from pytest_modeleval.records import Reply
from tests.models.engine.reference import chat
from tests.tiny_models import END, tiny_tokenizer

FOLDER = Path(distribution("trl").locate_file("trl/chat_templates"))
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
END_TOKENS = [
    *(END, "<|im_end|>", "<|eot_id|>", "<|eot|>", "<|return|>", "<|call|>", "<turn|>", "<|tool_response>"),
    *("<end_of_turn>", "<end_of_utterance>", "<|END_OF_TURN_TOKEN|>", "<|content_model_end_sampling|>"),
    *("<｜end▁of▁sentence｜>", "</assistant>", "</s>"),
]
MUST_CALL = [
    *("qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "nemotron_3_nano", "glm4_7", "gptoss", "gemma4"),
    *("olmo3_instruct", "lfm2_2_5", "llama3_1", "mistral_nemo", "mistral_large_4", "deepseekv4_1_flash"),
    *("muse_glimmer", "inkling", "minicpm5", "laguna", "smollm3"),
]
ARGUMENTS = {
    "sku": "007",
    "note": 'Two "M6" bolts, {sic}\nby noon',
    "count": 2,
    "sizes": [6, 8],
    "rush": False,
}
PROPERTIES = {
    name: {"type": kind, "description": name}
    for name, kind in zip(ARGUMENTS, ["string", "string", "integer", "array", "boolean"], strict=True)
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["sku"]}
TOOLS = (
    {"type": "function", "function": {"name": "order", "description": "Orders.", "parameters": PARAMETERS}},
)
THOUGHT = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "Perhaps Oslo.")
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "order", "arguments": ARGUMENTS}}


class Family:
    """A tokenizer in which the template's control tokens are special, as in the model that it belongs to."""

    def __init__(self, name, tiny, folder, lists_its_ends=True):
        source = (FOLDER / f"{name}.jinja").read_text()
        self.tokenizer = tiny_tokenizer(source)
        ends = [token for token in END_TOKENS if (name[:6], token) != ("gptoss", END)]
        control = re.findall(r"<\|[\w\"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]", source)
        self.tokenizer.add_tokens(sorted({*ends, *control}), special_tokens=True)
        self.tokenizer.eos_token = "</s>"
        self.tokenizer.save_pretrained(folder)
        architecture = read_architecture(find_checkpoint(ModelOptions(str(tiny))))
        end_ids = frozenset(self.tokenizer.convert_tokens_to_ids(ends) if lists_its_ends else ())
        architecture = replace(architecture, vocabulary=len(self.tokenizer), context=None, end_ids=end_ids)
        self.prompter = Prompter(ModelSource(name, folder), architecture)

    def reply(self, request, written):
        """What comes of a model that writes this text."""
        output = self.prompter.output(request, self.prompter.encode(request))
        for token in self.tokenizer.encode(written, add_special_tokens=False):
            if token in self.prompter.end_ids or output.add(token):
                break
        return Reply(output.finish()[0], **output.markup)

    def written(self, request, **message):
        """What a model writes after the prompt, to make this message."""
        prompt = self.tokenizer.decode(list(self.prompter.encode(request).prompt))
        whole = self.prompter.template.probe(
            [*request.prompt, {"role": "assistant", **message}],
            request.tools,
            thinking=request.decoding.thinking,
            add_generation_prompt=False,
        )
        prompt, whole = (self.tokenizer.encode(text.rpartition("Where?")[2]) for text in (prompt, whole))
        # A template that drops reasoning from the history does not show the tag that closes it.
        rest = self.tokenizer.decode(whole[common_length(prompt, whole) :])
        opened = self.tokenizer.decode(prompt).rstrip().endswith("<think>")
        return "</think>" * (opened and "</think>" not in rest) + rest

    def asking(self, **decoding):
        """A question, with thinking on where it can be."""
        request = chat("Where?", thinking=True, **decoding)
        return chat("Where?", **decoding) if self.prompter.check([request]).refused else request


@pytest.fixture
def family(tiny, tmp_path):
    return lambda name: Family(name, tiny, tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_a_reply_is_read_back_or_refused_before_the_run(family, name):
    model = family(name)
    request = model.asking()
    written = model.written(request, content="Bergen.", **THOUGHT)
    assert model.reply(request, written).text.strip() == "Bergen."
    if "Oslo" in written:
        assert "Perhaps Oslo." in model.reply(request, written).output
        assert model.reply(request, written.partition("Oslo")[0] + "Oslo").text == ""

    request = replace(request, tools=TOOLS)
    if refused := model.prompter.check([request]).refused:
        assert name not in MUST_CALL, refused
        return
    written = model.written(request, content="", tool_calls=[CALL], **THOUGHT)
    assert read_calls(model.reply(request, written), TOOLS) == ("", [Call("order", ARGUMENTS)])
    text, calls = read_calls(
        model.reply(request, model.written(request, content="Bergen.", **THOUGHT)), TOOLS
    )
    assert (text.strip(), calls) == ("Bergen.", [])
    with pytest.raises(Malformed):
        read_calls(model.reply(request, written.partition("noon")[0]), TOOLS)


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_5_think", "glm4_7", "gptoss", "gemma4_v5", "mistral_large_4"]
)
def test_the_next_step_of_a_tool_loop_shows_the_model_its_reasoning(family, name):
    model = family(name)
    request = replace(model.asking(), tools=TOOLS)
    reply = model.reply(request, model.written(request, content="", tool_calls=[CALL], **THOUGHT))

    def next_prompt(text):
        step = {"role": "assistant", "content": text, "tool_calls": [CALL], **reply.reasoning_fields}
        result = {"role": "tool", "content": "Ordered.", "tool_call_id": CALL["id"], "name": "order"}
        return model.prompter.template.prompt([*request.prompt, step, result], TOOLS, request.decoding)

    assert next_prompt("").count("Perhaps Oslo.") == 1
    assert "Ordering now." in next_prompt("Ordering now.")


def test_an_image_that_a_pipeline_sends_is_refused(family):
    parts = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Where?"}]
    request = replace(chat("Where?"), prompt=[{"role": "user", "content": parts}])
    assert "not text (image)" in family("qwen3_vl").prompter.check([request]).refused[0]


def test_the_templates_are_there():
    assert {*MUST_CALL} <= {*NAMES}


@pytest.mark.parametrize("constraint", ["<|constrain|>json", "json", "code"])
def test_a_call_is_read_as_gpt_oss_really_writes_it(family, constraint):
    written = (
        "<|channel|>analysis<|message|>Use to=functions.other {}.<|end|><|start|>assistant"
        f'<|channel|>commentary to=functions.order {constraint}<|message|>{{"sku": "7"}}<|call|>'
    )
    reply = family("gptoss").reply(replace(chat("Where?"), tools=TOOLS), written)
    assert (
        read_calls(reply, TOOLS) == read_calls(Reply(written), TOOLS) == ("", [Call("order", {"sku": "7"})])
    )


@pytest.mark.parametrize("name", ["gptoss", "gemma4_v5", "mistral_large_4", "muse_glimmer", "inkling"])
def test_a_stop_string_inside_any_reasoning_is_passed_over(family, name):
    model = family(name)
    request = model.asking(stop=(".",))
    assert model.reply(request, model.written(request, content="Bergen. Next", **THOUGHT)).text == "Bergen"


@pytest.mark.parametrize("name", ["gptoss", "muse_glimmer", "mistral_large_4"])
def test_thinking_false_is_refused_where_it_would_do_nothing(family, name):
    with pytest.raises(ModelError, match="no switch"):
        family(name).prompter.encode(chat("Where?", thinking=False))


def test_extra_reaches_the_template_or_is_refused(family):
    model = family("gptoss")
    encoded = model.prompter.encode(chat("Where?", extra={"reasoning_effort": "low"}))
    assert "Reasoning: low" in model.tokenizer.decode(list(encoded.prompt))
    with pytest.raises(ModelError, match="does not read 'verbosity'"):
        model.prompter.encode(chat("Where?", extra={"verbosity": "low"}))


def test_choices_are_scored_in_the_channel_of_answers(family):
    model = family("gptoss")
    encoded = model.prompter.encode(chat("Where?", continuations=("A", "B")))
    assert model.tokenizer.decode(list(encoded.prompt)).endswith("assistant<|channel|>final<|message|>")


@pytest.mark.parametrize("name", ["llava_next", "idefics3", "smolvlm"])
def test_a_template_that_shows_only_parts_gets_parts(family, name):
    model = family(name)
    assert "Where?" in model.tokenizer.decode(list(model.prompter.encode(chat("Where?")).prompt))


@pytest.mark.parametrize("name", [*MUST_CALL, "phi3", "gemma3", "cohere2"])
def test_a_template_gives_the_end_tokens_that_the_configuration_lacks(name, tiny, tmp_path):
    listed, unlisted = Family(name, tiny, tmp_path), Family(name, tiny, tmp_path, lists_its_ends=False)
    learnt = {listed.tokenizer.decode([token]) for token in listed.prompter.template.end_ids}
    # These templates end a turn only by starting the next.
    assert learnt == ({"<|user|>"} if name.startswith("glm") else set())

    request = chat("Where?")
    written = listed.written(request, content="In Rome.") + "<|user|>" * name.startswith("glm")
    assert unlisted.reply(request, f"{written} In Oslo.").text.strip() == "In Rome."
