import pytest
import torch

from pytest_modeleval.models.engine.hardware import cgroup_headroom, gpu_budget, ran_out_of_memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/one\n",
            {"jobs/memory.max": "1000\n", "jobs/memory.stat": "anon 300\nfile 600\n"}
            | {"jobs/one/memory.max": "max\n", "jobs/one/memory.stat": "anon 100\n"},
        ),
        (
            "4:memory:/docker/abc\n3:cpu:/\n",
            {"memory/memory.limit_in_bytes": "1000\n", "memory/memory.stat": "cache 5\ntotal_rss 300\n"},
        ),
    ],
    ids=["a parent's limit, version 2", "a container, version 1"],
)
def test_cgroup_limits_are_found(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_headroom(tmp_path) == [700]


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert cgroup_headroom(tmp_path) == []


def test_a_failed_allocation_is_told_from_other_errors():
    assert ran_out_of_memory(lambda: torch.empty(2**60, dtype=torch.uint8))
    assert not ran_out_of_memory(lambda: torch.empty(1))
    with pytest.raises(RuntimeError, match="size"):
        ran_out_of_memory(lambda: torch.ones(2) @ torch.ones(3))


def test_a_model_that_is_alone_takes_most_of_a_gpu_and_small_changes_do_not_move_its_budget():
    gib = 2**30
    assert gpu_budget(64 * gib, 80 * gib, alone=True) > 55 * gib
    assert gpu_budget(2 * gib, 16 * gib, alone=True) == gib
    assert gpu_budget(64 * gib + 2**20, 80 * gib, alone=True) == gpu_budget(64 * gib, 80 * gib, alone=True)


def test_a_model_that_shares_a_gpu_has_one_budget_whether_or_not_the_other_has_loaded():
    gib = 2**30
    assert (
        gpu_budget(64 * gib, 80 * gib, alone=False) == gpu_budget(48 * gib, 80 * gib, alone=False) == 20 * gib
    )
    assert gpu_budget(8 * gib, 80 * gib, alone=False) == 4 * gib
