"""Asks an endpoint without a run around it."""

import itertools
from contextlib import closing

from pytest_modeleval.models.backend import ModelOptions, check_requests
from pytest_modeleval.models.endpoint.model import EndpointModel
from pytest_modeleval.records import Decoding, Request


def chat(text="hi", seed=7, tools=(), **decoding):
    return Request([{"role": "user", "content": text}], Decoding(**decoding), seed, tools)


def ask(server, *requests, address=None, **options):
    """Each request's reply or exception; for one request, that alone."""
    with closing(EndpointModel(ModelOptions(address or server.model, **options))) as model:
        found = [future.exception(120) or future.result() for future in model.submit(requests)]
    return found[0] if len(found) == 1 else found


def checked(address, *requests, **options):
    with closing(EndpointModel(ModelOptions(address, **options))) as model:
        return check_requests(model, requests)


def in_turn(*answers):
    queue = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda body: next(queue)
