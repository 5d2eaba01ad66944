"""Asks a judge for a verdict, in such a way that the reply being graded cannot write that verdict itself.

A reply may contain "VERDICT: yes", by accident or not. There are four defences:

- Each part of the prompt lies between BEGIN and END lines that carry a code, and so does each speaker's name
  in a conversation. The code is a hash of all the parts, and no text can hold its own hash. So no part can
  close itself, and no reply can speak as the user or as a tool.
- If the word "verdict" is anywhere in the material, the judge must answer with "VERDICT-code" instead.
- Anything that looks like a special token is broken up, so that a reply cannot start a new chat turn.
- A verdict that may not be the judge's own is an error, and never a score.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError
from pydantic import ValidationError

from pytest_modeleval.errors import Misuse, brief, excerpt
from pytest_modeleval.records import Decoding, Reply, Request, digest

Judge = Callable[[Request], Reply]

JUDGE_TOKENS = 1024
LONGEST_EXPLANATION = 2000
PROMPT_TAG = "judge prompt"

_PART = "BEGIN {name} {code}\n{text}\nEND {name} {code}"


class Said(NamedTuple):
    """One message of a conversation."""

    speaker: str
    text: str


Part = str | list[Said]
"""Something that the judge is shown under a heading: a text, or a conversation."""


def text_of(part: Part, code: str = "") -> str:
    if isinstance(part, str):
        return part
    mark = f" {code}" if code else ""
    return "\n\n".join(f"{speaker}{mark}: {text}" for speaker, text in part)


# Before the run.


def name_prompt(options: Mapping[str, Any], prompt: str, *more: str) -> str:
    """For a scorer's `prepare`. It checks the judge's options, and names its prompt and its decoding.

    A judge's check against its raters lasts while this name stays the same. `more` are any further words of
    ours that the judge may be shown.
    """
    try:
        Environment().parse(str(options.get("context", "")))
    except TemplateSyntaxError as error:
        raise Misuse(f"the judge's context {brief(options['context'])} is no template: {error}") from None
    name = f"{PROMPT_TAG} {digest([prompt, _PART, *more])[:12]}"
    settings = trial_request(options).decoding.model_dump(exclude={"max_new_tokens"}, exclude_defaults=True)
    return f"{name}, decoding {digest(settings)[:12]}" if settings else name


def trial_request(options: Mapping[str, Any]) -> Request:
    """A call with a judged metric's settings, with which to check the judge before the run."""
    tokens = options.get("judge_tokens")
    if not isinstance(tokens, int):
        tokens = JUDGE_TOKENS
    return judge_request("?", options.get("judge_decoding"), tokens)


# Asking.


def judge_request(prompt: str, settings: Any, tokens: int = JUDGE_TOKENS) -> Request:
    """A call of the judge. `settings` is a metric's `judge_decoding`, or None."""
    if settings is None:
        settings = {}
    if not isinstance(settings, Mapping) or "max_new_tokens" in settings:
        raise Misuse(
            f"judge_decoding = {brief(settings)}. Write a table such as {{ temperature = 1.0 }}, "
            "and the budget as judge_tokens."
        )
    try:
        decoding = Decoding.model_validate({**settings, "max_new_tokens": tokens})
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        raise Misuse(
            f"judge_decoding.{problem['loc'][0]} = {brief(problem['input'])}: {problem['msg']}."
        ) from None
    return Request([{"role": "user", "content": prompt}], decoding, seed=decoding.seed % 2**31)


@dataclass(frozen=True)
class JudgesAnswer:
    text: str
    """Without the judge's reasoning."""
    cue: str
    """The word with which it was told to introduce its verdict."""

    @property
    def explanation(self) -> str:
        return excerpt(self.text.strip(), LONGEST_EXPLANATION)

    def unreadable(self, verdicts: Sequence[str]) -> ValueError:
        """The error for an answer that does not end with one of these `verdicts`."""
        endings = " or ".join(f'"{self.cue}: {verdict}"' for verdict in verdicts)
        return ValueError(
            f"the judge gave no single verdict of its own in {brief(self.text.strip(), 200)}. "
            f"Use a judge that ends with {endings} when asked to."
        )


def ask(
    judge: Judge, prompt: str, rubric: str, parts: Mapping[str, Part], tokens: int, decoding: Any
) -> JudgesAnswer:
    """`prompt` has the fields `rubric`, `parts`, `code` and `cue`. `parts` are by heading.

    Raises ValueError if the judge fails or is cut off.
    """
    if not rubric.strip():
        raise ValueError("the rubric is empty. Say in it what the judge is to look for.")
    code = digest([rubric, parts])[:10]
    material = "\n".join([rubric, *map(text_of, parts.values())])
    # Case is ignored as it is where the verdict is read. There, a Turkish dotless i is an I too.
    mentions_a_verdict = re.search("verdict", re.sub(r"[\W_]", "", material), re.IGNORECASE)
    cue = f"VERDICT-{code}" if mentions_a_verdict else "VERDICT"
    blocks = [_PART.format(name=name, code=code, text=text_of(part, code)) for name, part in parts.items()]
    filled_in = prompt.format(rubric=rubric, code=code, cue=cue, parts="\n\n".join(blocks))

    response = judge(judge_request(without_special_tokens(filled_in), decoding, tokens))
    if response.error is not None:
        raise ValueError(f"the judge failed: {response.error}")
    if response.cut_off:
        raise ValueError(
            f"the judge was cut off after {tokens} tokens, at {brief(response.output[-60:])}. "
            "Raise the metric's judge_tokens, or use another judge."
        )
    return JudgesAnswer(response.text, cue)


# The first character of what a tokenizer may read as a special token wherever it stands: <|im_end|>,
# </think>, [INST], [e~[ or ]~b]. The judge's own tokens are unknown here, so anything of those shapes counts.
_SPECIAL_TOKEN_START = re.compile(r"<(?=\S)|\[(?=/?[a-z]?[A-Z][A-Za-z_\d]+\]|e~\[)|\](?=~)")


def without_special_tokens(text: str) -> str:
    """The text, with an invisible space in whatever a tokenizer could take for a special token."""
    return _SPECIAL_TOKEN_START.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)
