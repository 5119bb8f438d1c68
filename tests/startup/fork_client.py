"""fork_client.py SOCKET ARGUMENTS: stands in for `python ARGUMENTS`, which fork_server.py runs."""

import marshal
import os
import resource
import signal
import socket
import sys


def main(address, *arguments):
    # The listing has a descriptor of its own, which is closed by now.
    numbers = [int(n) for n in os.listdir("/dev/fd") if os.access(f"/dev/fd/{n}", os.F_OK)]  # noqa: PTH208
    request = {
        "arguments": arguments,
        "descriptors": numbers,
        "folder": os.getcwd(),  # noqa: PTH109
        "environment": dict(os.environ),
        "file_size_limit": resource.getrlimit(resource.RLIMIT_FSIZE),
    }
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], numbers)
        server.sendall(marshal.dumps(request))
        replies = server.makefile("rb")
        pid = marshal.load(replies)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        status = marshal.load(replies)
    if status < 0:  # end by the same signal
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
