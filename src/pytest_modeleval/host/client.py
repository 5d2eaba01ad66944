"""pytest's side of the host: starts the process, sends it calls, and matches its answers to them."""

import itertools
import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO, Any, cast

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.host.jobs import Job, Trace
from pytest_modeleval.host.protocol import NOTICE, STATUS, Answer, Call, Status
from pytest_modeleval.models.backend import Checked, ModelOptions
from pytest_modeleval.models.serving.keeper import STOP_SECONDS, keepers_of, wait_for_end
from pytest_modeleval.records import Identity, Reply
from pytest_modeleval.runs.schema import Speed

KILLED = -9
"""The status of a process that got SIGKILL, which is what Linux sends when memory runs out."""
LOG_TAIL_BYTES = 400

_SET_BY_IMPORTS = (
    "HF_XET_HIGH_PERFORMANCE",
    "HF_HUB_ENABLE_HF_TRANSFER",
    "KMP_DUPLICATE_LIB_OK",
    "KMP_INIT_AT_FORK",
)
"""Variables that lm-eval and scikit-learn set for themselves as they are imported. A host does without."""
_IMPORTED_EARLY = (
    "torch",
    "transformers",
    "tokenizers",
    "safetensors",
    "accelerate",
    "huggingface_hub",
    "peft",
)


class Host:
    """A child process that holds the only copy of a model. If it dies, every call fails with `RunStopped`.

    Call `open` first, and `start` before any job is run. Calls do not wait for the model: they return
    futures. Callbacks on those run in the thread that reads the answers, so they must not wait for the host.
    """

    def __init__(self, show_output: bool = False) -> None:
        self._started_in = _surroundings()
        self._started_with_path = _import_path()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "pytest_modeleval.host.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if show_output else self._log,
            # The host must find the user's modules wherever pytest does.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(self._started_with_path)},
            # In a process group of its own, it can be killed with all that it starts.
            start_new_session=True,
        )
        self._calls = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self._write_lock = threading.Lock()

        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}
        self._failure: RunStopped | None = None

        self._last_token_count = 0
        self._last_counted_at = time.monotonic()
        self.speeds: list[float] = []
        """Tokens a second, between one status and the next that shows progress."""
        self.peak_memory = 0
        self.reused = 0
        """How many replies have come from the cache."""
        self.decode_steps: str | None = None
        self.notices: list[str] = []
        """What the user is to be told when the run ends."""

        self._threads = [
            threading.Thread(target=self._read_answers, daemon=True),
            threading.Thread(target=self._kill_leftovers, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def open_early(self, options: ModelOptions, will_generate: bool) -> None:
        """See `Backend.open_early`. Call `catch_up` before `open`."""
        self._call("open_early", options, will_generate)

    def catch_up(self) -> bool:
        """Make the host like one that was started only now, or else close it and return False.

        Collecting tests runs the user's code, which may set variables such as `CUDA_VISIBLE_DEVICES`, and it
        adds folders to `sys.path`. Only the folders can be passed on, unless they replace a library.
        """
        path = _import_path()
        new_folders = [folder for folder in path if folder not in self._started_with_path]
        replaces_library = any(PathFinder.find_spec(name, new_folders) for name in _IMPORTED_EARLY)
        if replaces_library or _surroundings() != self._started_in:
            self.close()
            return False
        self._call("use_path", path)
        return True

    def open(self, options: ModelOptions) -> Future[Identity]:
        """Find the model, without loading its weights."""
        return self._call("open", options)

    def keeps_conversations(self) -> Future[bool]:
        return self._call("keeps_conversations")

    def concurrency(self) -> Future[int | None]:
        """How many calls the model takes at once. None for our own engine, which makes its own batches."""
        return self._call("concurrency")

    def batches_change_replies(self) -> Future[bool]:
        """Whether that holds of the model or of its simulated user. Send such a host work only when idle."""
        return self._call("batches_change_replies")

    def memory_share(self) -> Future[float]:
        """How much of the device's free memory the weights would take. 1 for a server, which takes all."""
        return self._call("memory_share")

    def open_user(self, options: ModelOptions, samples: Sequence[Job]) -> Future[Identity]:
        """Find the model that plays the user, and refuse it if it cannot serve the `samples` of its calls."""
        return self._call("open_user", options, samples)

    def start_user(self, run_id: str, fresh: bool) -> Future[None]:
        """`start`, for the model that plays the user, if there is one."""
        return self._call("start_user", run_id, fresh)

    def check(self, jobs: Sequence[Job]) -> Future[Checked]:
        """Find the jobs that the model cannot serve. A broken pipeline or tool raises `Misuse`."""
        return self._call("check", jobs)

    def tool_schemas(self, job: Job) -> Future[tuple[dict[str, Any], ...]]:
        return self._call("tool_schemas", job)

    def unload(self) -> Future[None]:
        """Stop any server that was started to check the model. Its first job starts it again."""
        return self._call("unload")

    def has_failed(self) -> Future[bool]:
        """Whether a server that was started for the model has died, or could not be used."""
        return self._call("has_failed")

    def forget(self) -> Future[None]:
        """Drop the model's cached replies."""
        return self._call("forget")

    def start(self, run_id: str, fresh: bool, shared: bool) -> Future[None]:
        """Say how the cache is to be used. See `CachedModel` for the arguments."""
        return self._call("start", run_id, fresh, shared)

    def warm_up(self, jobs: Sequence[Job]) -> Future[None]:
        """Run these jobs and drop their replies, so that the costs of first calls are not timed."""
        return self._call("warm_up", jobs)

    def trace(self, jobs: Sequence[Job]) -> Future[list[Trace]]:
        """Run the jobs, and give the model's reply to each of their calls too."""
        return self._call("trace", jobs)

    def submit(self, jobs: Sequence[Job]) -> list[Future[Reply]]:
        """Run the jobs. One that fails by itself gives a reply with an `error`."""
        jobs_by_number = {}
        futures = []
        for job in jobs:
            number, future = self._expect_answer()
            jobs_by_number[number] = job
            futures.append(future)
        self._call("run", jobs_by_number).add_done_callback(self._fail_unless_accepted)
        return futures

    def speed(self) -> Speed | None:
        """The quartiles of `speeds`, if there are enough."""
        if len(self.speeds) < 2:
            return None
        low, median, high = statistics.quantiles(self.speeds, method="inclusive")
        return Speed(median=round(median, 1), low=round(low, 1), high=round(high, 1))

    def close(self) -> None:
        self._fail_everything("the model host was closed")
        keepers = keepers_of(self._process.pid) if self._process.returncode is None else []
        self._process.kill()
        # Each now stops its server, whose memory the next model may need.
        wait_for_end(keepers, STOP_SECONDS)
        for thread in self._threads:
            thread.join(timeout=10)
        for file in (self._calls, self._log):
            with suppress(OSError):
                file.close()

    def _call(self, method: str, *arguments: Any) -> Future[Any]:
        number, future = self._expect_answer()
        # A broken or closed pipe means that the host is gone, which `_read_answers` reports.
        with self._write_lock, suppress(OSError, ValueError):
            self._calls.write(pickle.dumps(Call(number, method, arguments)))
            self._calls.flush()
        return future

    def _expect_answer(self) -> tuple[int, Future[Any]]:
        """A new number, and the future that will get the answer with that number."""
        future: Future[Any] = Future()
        with self._lock:
            number = next(self._numbers)
            if self._failure:
                future.set_exception(self._failure)
            else:
                self._unanswered[number] = future
        return number, future

    def _read_answers(self) -> None:
        # The end of the stream raises an error, and an answer that was cut short may raise any kind.
        with self._answers, suppress(Exception):
            while True:
                self._receive(pickle.load(self._answers))
        # The pipe closes a moment before the exit status is known.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._fail_everything(self._cause_of_death())

    def _receive(self, answer: Answer) -> None:
        # Several threads send answers, so an older count may arrive later.
        self.reused = max(self.reused, answer.reused)
        self.decode_steps = answer.decode_steps or self.decode_steps
        if answer.number == STATUS:
            self._record_status(answer.value)
            return
        if answer.number == NOTICE:
            self.notices.append(answer.value)
            return
        with self._lock:
            future = self._unanswered.pop(answer.number, None)
        if future is None:
            return
        if isinstance(answer.value, Exception):
            future.set_exception(answer.value)
        else:
            future.set_result(answer.value)

    def _record_status(self, status: Status) -> None:
        self.peak_memory = max(self.peak_memory, status.memory_bytes)
        if status.tokens <= self._last_token_count:
            return
        now = time.monotonic()
        # The time up to the first tokens includes loading the weights, so it gives no speed.
        if self._last_token_count:
            self.speeds.append((status.tokens - self._last_token_count) / (now - self._last_counted_at))
        self._last_token_count = status.tokens
        self._last_counted_at = now

    def _kill_leftovers(self) -> None:
        """Once the host ends, kill the processes that it started, which would hold its pipes open."""
        self._process.wait()
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _cause_of_death(self) -> str:
        status = self._process.returncode
        if status == KILLED:
            cause = "the model host was killed, perhaps for want of memory"
        else:
            cause = f"the model host died with status {status}"
        log_size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, log_size - LOG_TAIL_BYTES))
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{cause}; its last output: {last_line}" if last_line else cause

    def _fail_unless_accepted(self, run_call: Future[None]) -> None:
        """If `run` itself fails, its jobs will never be answered."""
        if error := run_call.exception():
            self._fail_everything(str(error))

    def _fail_everything(self, why: str) -> None:
        """Fail each unanswered call and job, and all later ones. The first reason given stands."""
        with self._lock:
            self._failure = self._failure or RunStopped(why)
            unanswered, self._unanswered = self._unanswered, {}
        for future in unanswered.values():
            future.set_exception(self._failure)


def _import_path() -> list[str]:
    return [folder for folder in sys.path if folder]


def _surroundings() -> tuple[Path, dict[str, str]]:
    """The working directory and the variables that a child would get."""
    return Path.cwd(), {name: value for name, value in os.environ.items() if name not in _SET_BY_IMPORTS}
