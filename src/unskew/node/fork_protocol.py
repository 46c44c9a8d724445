"""What a node asks of its fork server, over a Unix socket.

A request is its pickle's size, with any descriptors attached, and then the pickle. A reply is a
`REPLY`: its kind, the number that the node gave the process, and a value.
"""

import pickle
import socket
import struct
from array import array
from collections.abc import Sequence
from typing import NamedTuple

REPLY = struct.Struct("<BQq")
# The kinds of reply. Their values are a pid, an errno, and a status as `Popen.returncode` has it.
STARTED, NOT_STARTED, ENDED = range(3)
_SIZE = struct.Struct("<I")
# That signal kills a script that has restored its default.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Preload(NamedTuple):
    """Import these, so that the processes that start afterwards have them."""

    modules: tuple[str, ...]
    module_path: list[str]
    variables: dict[str, str] | None = None  # to import them with, if not the server's own


class Start(NamedTuple):
    """It comes with the worker's ends of its two pipes."""

    number: int
    heartbeats_path: str
    slot: int


class End(NamedTuple):
    """Kill the process and its children, and wait for it."""

    number: int
    wants_status: bool


Request = Preload | Start | End


def send_request(channel: socket.socket, request: Request, descriptors: Sequence[int] = ()) -> None:
    pickled = pickle.dumps(request)
    if descriptors:
        # Not `socket.send_fds`, which drops its flags.
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors)
        channel.sendmsg([_SIZE.pack(len(pickled))], [rights], _NO_SIGPIPE)
    else:
        channel.sendall(_SIZE.pack(len(pickled)), _NO_SIGPIPE)
    channel.sendall(pickled, _NO_SIGPIPE)


def receive_request(channel: socket.socket) -> tuple[Request, list[int]]:
    header, descriptors, _, _ = socket.recv_fds(channel, _SIZE.size, 2)
    if not header:
        raise EOFError
    [size] = _SIZE.unpack(header)
    return pickle.loads(channel.recv(size, socket.MSG_WAITALL)), descriptors
