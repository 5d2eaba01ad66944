"""The model that answers is the one that was named."""

import re

import pytest

from pytest_modeleval.errors import Misuse
from tests.models.endpoint import providers
from tests.models.endpoint.asking import ask, chat, checked
from tests.models.endpoint.chat_servers import ADAPTER, BASE, listing, sglang, vllm
from tests.servers import FakeServer


def says_which(prompt, adapter):
    return "adapter" if adapter else "base"


@pytest.mark.parametrize(
    ("start", "name", "answered_by"),
    [
        (sglang, ADAPTER, "adapter"),
        (sglang, f"{BASE}:{ADAPTER}", "adapter"),
        (sglang, BASE, "base"),
        (vllm, ADAPTER, "adapter"),
        (vllm, BASE, "base"),
    ],
)
def test_a_name_selects_its_model(start, name, answered_by):
    with start(says_which) as server:
        assert ask(server, chat(), address=f"{server.url}#{name}").output == answered_by


@pytest.mark.parametrize("name", ["tunde", f"{BASE}:tunde", f"{BASE}:"])
def test_a_name_that_sglang_would_not_select_is_refused(name):
    with sglang(says_which) as server, pytest.raises(Misuse, match="no model named"):
        checked(f"{server.url}#{name}", chat())


def test_behind_a_gateway_an_adapter_needs_its_full_name():
    with sglang(says_which, owner="gateway") as server:
        with pytest.raises(Misuse, match=f"may select the base model.*write #{BASE}:{ADAPTER}"):
            checked(f"{server.url}#{ADAPTER}", chat())
        assert ask(server, chat(), address=f"{server.url}#{BASE}:{ADAPTER}").output == "adapter"


def test_a_server_that_ignores_the_adapter_s_part_of_a_name_is_refused():
    with (
        FakeServer(providers.reply, models=listing("sglang"), sees_probes=True) as server,
        pytest.raises(Misuse, match="any adapter's name"),
    ):
        checked(f"{server.url}#{ADAPTER}", chat())


def test_a_broken_adapter_on_sglang_fails_its_gate(project):
    def write(prompt, adapter):
        return "broken" if adapter else "".join(re.findall(r"say (\d+)", prompt))

    project.suite()
    with sglang(write) as server:
        baseline = project.baseline(f"{server.url}#{BASE}")
        assert project.run(f"{server.url}#{ADAPTER}", baseline=baseline).ret == 1
