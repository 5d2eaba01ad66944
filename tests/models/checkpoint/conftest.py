from tests.models.engine.conftest import one_thread, tiny  # noqa: F401
