"""The server of `warm_start.py`. Its argument is the descriptor of its socket, and it ends with its standard input."""

import atexit
import ctypes
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import traceback

from tests.support.preloading import import_product
from tests.support.warm_start import NAMESPACES, traits


def serve(listener):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as starter:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                answer(starter)
                os._exit(0)


def answer(starter):
    """Run the starter's program and send its exit status. Hanging up without one leaves the work to the starter."""
    message, handed, _, _ = socket.recv_fds(starter, 2**18, 16)
    its_traits, *order = marshal.loads(message)
    if its_traits != traits() or not enter(handed[4:]):
        return
    if not (child := os.fork()):  # only a child is in the new namespace of pids
        starter.close()
        become(handed, *order)
    if starter in select.select([starter, os.pidfd_open(child)], [], [])[0]:  # the test has killed the starter
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    starter.send(bytes([status if status >= 0 else 128 - status]))


def enter(namespaces):
    own = [os.stat(f"/proc/self/ns/{kind}") for kind in NAMESPACES]
    others = [new for new, old in zip(namespaces, own, strict=True) if not os.path.samestat(os.fstat(new), old)]
    return not any(ctypes.CDLL(None).setns(each, 0) for each in others)


def become(handed, is_node, arguments, variables, umask):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        os.dup2(handed[number], number)
        options = {"encoding": old.encoding, "errors": old.errors, "newline": "\n", "closefd": False}
        setattr(sys, name, open(number, old.mode, 1 if name == "stderr" else -1, **options))  # noqa: SIM115
    os.fchdir(handed[3])
    for each in handed:
        os.close(each)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[:] = arguments
    status = run(is_node)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # tidying up all that the server has imported would take longer than the work


def run(is_node):
    try:
        runpy.run_module("meshnode.node" if is_node else "meshnode.cli", run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    return 1


if __name__ == "__main__":
    import_product()
    gc.freeze()
    serve(socket.socket(fileno=int(sys.argv[1])))
