"""Stands between a run and the Docker daemon, and breaks the connection at one of the run's writes."""

import itertools
import os
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with socket.socket(socket.AF_UNIX) as daemon, suppress(OSError):
            daemon.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
            is_fatal = False
            while data := (source := select.select([self.request, daemon], [], [])[0][0]).recv(2**16):
                if source is self.request and data.startswith((b"POST ", b"DELETE ")):
                    is_fatal = next(relay.writes) == relay.fatal_write
                if is_fatal and (source is daemon or not relay.delivers):
                    relay.has_struck = True
                    return relay.strike()
                (daemon if source is self.request else self.request).sendall(data)
        return None


@contextmanager
def relay(path, fatal_write, *, delivers):
    """With `delivers`, the daemon carries that write out, and only its answer is lost."""
    with socketserver.ThreadingUnixStreamServer(str(path), _Connection) as server:
        server.daemon_threads, server.writes, server.has_struck = True, itertools.count(), False
        server.fatal_write, server.delivers, server.strike = fatal_write, delivers, lambda: None
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()
            path.unlink()
