"""A `python` that starts in milliseconds, as it is forked from a process that has imported sgai.

`warm_python()` is the path of an executable that takes `-m MODULE`, `-c CODE` or a script. The
program gets the caller's folder, environment, open files and limit on file sizes, and the caller
gets its exit status. It is `sys.executable` there, so workers and ranks start as quickly, and know
as little of their parent as in a new process. multiprocessing's fork server can do none of that.

What a fork cannot show needs `sys.executable`: which modules are imported and in what order,
another installation, variables that a library reads on import, and signals.
"""

import atexit
import functools
import gc
import logging
import marshal
import multiprocessing
import os
import pkgutil
import re
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import shortcuts

# The server keeps the descriptors below this free, for a program to get under the caller's numbers.
RESERVED_DESCRIPTORS = 128
# As pytest began, since the test that starts the server may have changed it.
ENVIRONMENT = dict(os.environ)


@functools.cache
def warm_python():
    if sys.platform != "linux":  # Windows has no fork, and macOS's libraries do not survive one
        return sys.executable
    folder = tempfile.TemporaryDirectory(prefix="sgai-fork-")  # a socket's path must be short
    python, address = Path(folder.name, "python"), f"{folder.name}/socket"
    client = [sys.executable, "-IS", str(Path(__file__).with_name("fork_client.py")), address]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
    python.chmod(0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()  # clients queue here while the server imports
        server = subprocess.Popen(
            [sys.executable, __file__, str(listener.fileno()), python],
            stdin=subprocess.PIPE,  # it ends when this closes, even if pytest is killed
            pass_fds=[listener.fileno()],
            cwd=folder.name,
            env=ENVIRONMENT,
            start_new_session=True,
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return str(python)


def preload():
    """Only imports: a process that has started torch's threads cannot be forked."""
    shortcuts.install()
    gc.disable()
    # A command imports Lightning after Hydra has set up logging, and Lightning looks for that.
    logging.root.addHandler(handler := logging.NullHandler())
    own = pkgutil.walk_packages(import_module("sgai").__path__, "sgai.")
    for name in [*shortcuts.PRELOADED, *(module.name for module in own)]:
        if not re.fullmatch(shortcuts.NOT_PRELOADED, name):
            import_module(name)
    logging.root.removeHandler(handler)
    gc.freeze()  # or each fork's collector would visit, and so copy, all of the memory
    gc.enable()


def next_client(listener):
    """Returns in a new fork for each client. The server itself stays here."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            return client
        client.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def supervise(pid, client):
    """Tells the client how its program ends, and kills the program if the client ends first."""
    has_ended = threading.Event()

    def kill_with_client():
        with suppress(OSError):
            client.recv(1)
        if not has_ended.is_set():
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_with_client, daemon=True).start()
    with suppress(OSError):
        client.sendall(marshal.dumps(pid))
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    has_ended.set()
    with suppress(OSError):
        client.sendall(marshal.dumps(status))
    os._exit(0)


def take_over(request, descriptors, python):
    """Makes this fork what a new process of the client's would be."""
    import resource

    import numpy as np
    import torch

    for received, number in zip(descriptors, request["descriptors"], strict=True):
        assert number < RESERVED_DESCRIPTORS
        os.dup2(received, number)
        os.close(received)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    resource.setrlimit(resource.RLIMIT_FSIZE, request["file_size_limit"])
    sys.dont_write_bytecode = True  # under that limit, Python would leave a truncated file

    encoding = os.environ.get("PYTHONIOENCODING")
    sys.stdout = os.fdopen(1, "w", 1, encoding, closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, encoding, "backslashreplace", closefd=False)
    sys.path[1:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.executable = python
    multiprocessing.set_executable(python)
    tempfile.tempdir = None
    time.tzset()
    # Or ranks would draw the same numbers by accident.
    np.random.seed()
    torch.default_generator.seed()


def run(first, *rest):
    """Runs Python's command line."""
    if first in ("-B", "-u"):  # as multiprocessing and torchrun pass them. Both hold already
        run(*rest)
    elif first == "-m":
        sys.argv, sys.path[0] = list(rest), str(Path.cwd())
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.path[0] = ["-c", *rest[1:]], ""
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
        runpy.run_path(str(Path(first).absolute()), run_name="__main__")


def exit_status(arguments):
    try:
        run(*arguments)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def serve(listener_number, python):
    status = 1

    @atexit.register  # first, so that it runs after all other handlers
    def skip_unloading_modules():
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)

    listener = socket.socket(fileno=os.dup2(int(listener_number), RESERVED_DESCRIPTORS))
    for number in range(3, RESERVED_DESCRIPTORS):
        os.dup2(0, number)
    preload()

    client = next_client(listener)
    _, descriptors, _, _ = socket.recv_fds(client, 1, RESERVED_DESCRIPTORS)
    with client.makefile("rb") as file:
        request = marshal.load(file)
    os.closerange(3, RESERVED_DESCRIPTORS)
    if pid := os.fork():
        for received in descriptors:
            os.close(received)
        supervise(pid, client)
    client.close()
    take_over(request, descriptors, python)
    status = exit_status(request["arguments"])


if __name__ == "__main__":
    serve(*sys.argv[1:])
