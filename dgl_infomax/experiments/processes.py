"""Calling a function in a fresh process, so that its memory is measured alone and a crash cannot end the caller."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from pickle import PicklingError
from types import ModuleType
from typing import Any

import cloudpickle
import psutil

from dgl_infomax.errors import InputError, is_out_of_memory
from dgl_infomax.utils.filesystem import PathLike

OUT_OF_MEMORY, TIMED_OUT = "out of memory", "out of time"


class ProcessStopped(Exception):
    """The process returned no result. The message is a short reason."""


class ProcessRunner:
    """Calls functions, each in a process forked from a server that has only imported the package and `preload`.

    A process is stopped after `timeout` seconds, or when it holds more than `memory` bytes. By default that
    is 95% of the available memory, so that the machine never swaps. A program's first call starts the server.
    A process's temporary files go under `scratch`, and are removed however it ends.
    """

    def __init__(
        self,
        *,
        timeout: float | None = None,
        memory: int | None = None,
        scratch: PathLike | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self.timeout, self.memory, self.scratch = timeout, memory, scratch
        has_forkserver = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if has_forkserver else "spawn")
        if has_forkserver:
            self._context.set_forkserver_preload(["dgl_infomax.models.registry", *preload])

    def __call__[T](self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, or raise its `InputError` or `ProcessStopped`.

        Functions and classes from `__main__` or a notebook are sent by value.
        """
        try:
            call = cloudpickle.dumps((function, args))
        except (TypeError, PicklingError) as error:
            raise InputError(
                f"Cannot send the arguments to a separate process: {error}. "
                "A custom method or encoder must not refer to an open file, a lock or a generator."
            ) from error
        receiver, sender = self._context.Pipe(duplex=False)
        with receiver, tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as scratch:
            process = self._context.Process(
                target=_call_and_send, args=(sender, dict(os.environ), scratch, call)
            )
            with sender, _set_startup_environment():
                process.start()
            try:
                result = self._wait_for_result(process, receiver)
            finally:
                _kill_process_tree(process)
        if isinstance(result, Exception):
            raise result
        return result

    def _wait_for_result(self, process: Any, receiver: Connection) -> Any:
        start, limit = time.perf_counter(), self.memory or 0.95 * psutil.virtual_memory().available
        while not wait([receiver, process.sentinel], 0.05):
            if self.timeout and time.perf_counter() - start > self.timeout:
                return ProcessStopped(TIMED_OUT)
            with suppress(psutil.Error):
                memory = psutil.Process(process.pid).memory_info()
                if memory.rss - getattr(memory, "shared", 0) > limit:
                    return ProcessStopped(OUT_OF_MEMORY)
        with suppress(EOFError):
            if receiver.poll():
                result = receiver.recv()
                process.join(1)  # so that it releases its semaphores
                return result
        process.join()
        killed = sys.platform != "win32" and process.exitcode == -signal.SIGKILL
        return ProcessStopped(
            f"killed, probably {OUT_OF_MEMORY}" if killed else f"died with status {process.exitcode}"
        )


@contextmanager
def _set_startup_environment() -> Iterator[None]:
    main, environment = sys.modules["__main__"], dict(os.environ)
    # multiprocessing would run the caller's script again in each process.
    sys.modules["__main__"] = ModuleType("__main__")
    # If an import in the server asked the driver for GPUs, no fork of it could use one.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
        os.environ.update(environment)


def _kill_process_tree(process: Any) -> None:
    """Kill `process` and the workers that it started."""
    if process.is_alive():
        with suppress(psutil.Error):
            for worker in psutil.Process(process.pid).children(recursive=True):
                worker.kill()
        process.kill()
    process.join()


def _call_and_send(sender: Connection, environment: dict[str, str], scratch: str, call: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller stops this process
    multiprocessing.set_start_method(None, force=True)  # as in any other program
    os.environ.clear()
    os.environ.update(environment)  # the server's copy is as old as the server
    tempfile.tempdir = scratch
    with suppress(OSError):  # if the kernel must kill something, this process goes first
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        function, args = cloudpickle.loads(call)
        result = function(*args)
    except InputError as error:
        result = error
    except Exception as error:
        if is_out_of_memory(error):
            result = ProcessStopped(OUT_OF_MEMORY)
        else:
            traceback.print_exc()
            result = ProcessStopped(f"failed with {type(error).__name__}")
    sender.send(result)
