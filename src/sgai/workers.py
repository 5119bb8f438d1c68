"""Child processes that run calls, and never outlive their parent.

A ProcessPoolExecutor would fail every waiting call when one process is killed, as for want of
memory, and its processes would run on after a `kill -9` of the parent.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
from tqdm import tqdm

from sgai.errors import InputError


class WorkerDiedError(OSError):
    """The process ended in the middle of a call."""


class Worker:
    """`start` a call, find it through `next_finished`, then take its `result`."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("spawn")  # a fork of torch's threads can hang
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, dict(environment)))
        self.process.start()
        theirs.close()
        self.value: Any = None
        self.error: Exception | None = None

    def start(self, call: Callable[[], Any]) -> None:
        try:
            self.connection.send_bytes(cloudpickle.dumps(call))
        except ConnectionError:
            self.process.kill()  # `receive` reports it

    def receive(self) -> bool:
        """Takes one message, and says whether the call has ended."""
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            message = None, WorkerDiedError(describe_exit(self.process.exitcode or 0))
        if isinstance(message, logging.LogRecord):
            logging.getLogger(message.name).handle(message)
            return False
        self.value, self.error = message
        return True

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def next_finished(workers: Iterable[Worker], timeout: float | None = None) -> Worker | None:
    """Waits for a call to end, and meanwhile logs here what the workers log."""
    by_connection: dict[Any, Worker] = {worker.connection: worker for worker in workers}
    while by_connection and (ready := wait(list(by_connection), timeout)):
        for connection in ready:
            if by_connection[connection].receive():
                return by_connection[connection]
    return None


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"its process exited with status {code}"
    name = signal.Signals(-code).name
    cause = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return f"its process was killed by {name}{cause}"


class ParentLog(QueueHandler):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)  # type: ignore[arg-type]
        self.connection = connection

    def enqueue(self, record: logging.LogRecord) -> None:
        self.connection.send(record)


def serve(connection: Connection, environment: dict[str, str]) -> None:
    os.environ.update(environment)  # before any call is unpickled, and so before torch loads
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=exit_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process leaks
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[ParentLog(connection)])
    while True:
        try:
            call = connection.recv_bytes()
        except EOFError:
            return
        try:
            connection.send_bytes(cloudpickle.dumps((pickle.loads(call)(), None)))
        except (InputError, OSError) as error:
            connection.send((None, error))
        except Exception as error:  # as text, since pickling would drop the traceback
            connection.send((None, RuntimeError(f"{error!r}\n{traceback.format_exc()}")))


def exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
