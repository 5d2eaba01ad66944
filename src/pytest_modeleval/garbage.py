"""How often Python looks for garbage in pytest's process and in our commands."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_rarely() -> None:
    """Nearly all that they make lives to the end, so looking after every 700 objects is wasted time.

    This is not for the model host, where a little garbage may hold on to large tensors.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
