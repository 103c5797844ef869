"""Free loopback ports."""

import random
import socket
from collections.abc import Collection

from unpoison.core.errors import Unavailable

HOST = "127.0.0.1"

# Below the range that the system hands to outgoing connections, which would take a port while its server is down.
_RANGE = range(15000, 30000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port(reserved: Collection[int] = ()) -> int:
    # Not the module's generator: two seeded test runs would choose the same ports.
    for port in random.SystemRandom().sample(_RANGE, 200):
        if port not in reserved and is_free(port):
            return port
    raise Unavailable(f"Found no free port on {HOST} from {_RANGE[0]} to {_RANGE[-1]}. Check that loopback is up.")
