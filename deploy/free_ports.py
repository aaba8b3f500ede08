#!/usr/bin/env python3
"""Prints COUNT free loopback ports: free_ports.py COUNT."""

import fcntl
import itertools
import os
import socket
import sys
from pathlib import Path

# Below the ephemeral range, so that no outgoing connection takes one while its server is down.
CANDIDATES = range(26000, 32768)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "backstop"


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def take(count: int) -> list[int]:
    """All callers go through the range in turn, since a node that is down will want its ports again."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "last-port", "a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        last = int(record.read() or 0)
        in_turn = sorted(CANDIDATES, key=lambda port: port <= last)
        ports = list(itertools.islice(filter(is_free, in_turn), count))
        record.truncate(0)
        record.write(str(ports[-1]))
    return ports


if __name__ == "__main__":
    print(*take(int(sys.argv[1])))
