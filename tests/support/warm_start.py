"""Starts a test's nodes and commands as forks of a server that has already imported them. That saves most of their CPU.

The process is started as always. Before its interpreter has imported meshnode, `hand_over` passes its arguments,
variables, streams, folder and namespaces to the server. A fork of the server takes them on and runs the same entry
point, and the first process exits with the fork's status. If anything can't be taken on, such as a cap on memory, the
first process does the work itself.

This module is in every such start, so it imports little. `warm_server.py` is the other side.
"""

import _socket
import marshal
import os
import resource
import sys

SOCKET = "WARM_START"  # the variable that holds the path of the server's socket. With it, nodes start warm
COMMAND = "WARM_COMMAND"  # the variable that makes one command start warm too
NAMESPACES = ("net", "uts", "pid", "mnt")
_LIMITS = (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE, resource.RLIMIT_CPU)


def hand_over():
    """Ask the server to do this process's work, and exit once it has."""
    is_node = sys.orig_argv[-3:-1] == ["-m", "meshnode.node"]
    is_command = os.environ.pop(COMMAND, None) and sys.orig_argv[1] == f"{os.path.dirname(sys.executable)}/meshnode"
    if not (is_node or is_command):
        return
    os.umask(umask := os.umask(0))
    order = (traits(), is_node, sys.orig_argv[-2:] if is_node else sys.orig_argv[1:], dict(os.environ), umask)
    places = [os.open(path, os.O_RDONLY) for path in (".", *(f"/proc/self/ns/{kind}" for kind in NAMESPACES))]
    handed = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, *places))
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if not by_short_path(server.connect_ex, os.environ[SOCKET]):
        server.sendmsg([marshal.dumps(order)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, handed)])
        if status := server.recv(1):
            os._exit(status[0])
    server.close()
    for place in places:
        os.close(place)


def traits():
    """Return what a fork of the server must already have in common with a process whose work it does."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("PYTHON") or name == "TZ"}
    codecs = (sys.getfilesystemencoding(), sys.stdout.encoding, sys.stdout.errors)
    return sys.executable, os.getuid(), settings, codecs, [resource.getrlimit(each) for each in _LIMITS]


def by_short_path(use, path):
    """Bind or connect. A socket's path must be short, so this names its folder by a descriptor."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        return use(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    finally:
        os.close(folder)
