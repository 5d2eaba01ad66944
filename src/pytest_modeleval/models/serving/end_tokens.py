"""Refuses chat with a checkpoint whose replies would not end on vLLM or SGLang.

Those stop at the end-of-sequence ids that the checkpoint states. Our engine also stops at the token with
which the chat template ends a turn. Where that is not stated, a server runs on into turns that the model
makes up. We could send it `stop_token_ids`, but then a deployment would pass although its users, who send
none, get that text. So the checkpoint must be mended, or the suite must say that its clients do send them.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.models.checkpoint.reader import gc_paused_to_import
from pytest_modeleval.records import Decoding

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint


def unstated_turn_ends(checkpoint: "Checkpoint") -> dict[str, int]:
    """The tokens that end a turn and that a server would not stop at, with their ids."""
    if not (checkpoint.tokenizer.folder / "tokenizer_config.json").is_file():
        # It has no chat template, so the seconds of importing transformers are spared.
        return {}
    with gc_paused_to_import("pytest_modeleval.models.checkpoint.prompter"):
        from pytest_modeleval.models.checkpoint.architecture import served_architecture, stated_end_ids
        from pytest_modeleval.models.checkpoint.prompter import Prompter

    architecture = replace(served_architecture(), end_ids=stated_end_ids(checkpoint.model))
    try:
        prompter = Prompter(checkpoint.tokenizer, architecture)
    except Misuse:
        # The server may load a tokenizer that we cannot, such as one with code of its own.
        return {}
    return {prompter.tokenizer.pretrained.decode([id_]): id_ for id_ in sorted(prompter.template.end_ids)}


def run_on_problem(turn_ends: dict[str, int], decoding: Decoding, program: str) -> str | None:
    """Why a chat reply would run on, if it would."""
    sent = decoding.extra.get("stop_token_ids")
    ids = list(turn_ends.values())
    if not ids or (isinstance(sent, list) and all(id_ in sent for id_ in ids)):
        return None
    return (
        f"the chat template ends a turn with {some(turn_ends)}, which is not among the checkpoint's "
        f"end-of-sequence ids, so {program} would write on past the answer. Add {ids} to eos_token_id in its "
        f"generation_config.json. Or, if your clients send them, set extra.stop_token_ids = {ids} in "
        "[decoding]."
    )
