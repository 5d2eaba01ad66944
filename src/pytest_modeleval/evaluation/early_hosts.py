"""Starts the hosts of checkpoints before pytest collects, so that they hash and import meanwhile.

Nothing that an early host finds is trusted. Its model is opened again once the plan is known, with the
options that only then are settled, and finds the slow parts done. So an early host changes no result, and
whatever is wrong with its model is reported at the usual time.
"""

from collections.abc import Callable

from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.host.client import Host
from pytest_modeleval.models.backend import ModelOptions, backend_for


def start_early_hosts(options: Options, new_host: Callable[[], Host]) -> dict[str, Host]:
    """By the name that the user typed, a host for the model and for each baseline that can use the time."""
    model = ModelOptions(options.model, device=options.device, tokenizer=options.tokenizer, base=options.base)
    baselines = [ModelOptions(name, "baseline", options.device) for name in options.baseline]
    hosts: dict[str, Host] = {}
    for each in (model, *baselines):
        if each.name in hosts or is_stored(each.name):
            continue
        if backend_for(each.name, options.serve).open_early:
            hosts[each.name] = new_host()
            hosts[each.name].open_early(each, will_generate=options.fresh)
    return hosts
