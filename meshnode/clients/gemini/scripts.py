"""The scripts that Gemini CLI runs. They name the interpreter and the home, so an upgrade seldom edits its settings."""

import os
import shlex
from pathlib import Path

from meshnode.thin import files, gemini_hooks
from meshnode.thin.home import Home
from meshnode.thin.launch import thin_command


def folder(home: Home) -> Path:
    return Path(gemini_hooks.waiter_script(home)).parent


def write(home: Home) -> None:
    folder(home).mkdir(parents=True, exist_ok=True)
    for name, command in _commands(home).items():
        # The shell's own status for a missing program is one that the client takes for a hook's veto.
        script = f"#!/bin/sh\ntest -x {shlex.quote(command[0])} || exit 1\nexec {shlex.join(command)}\n"
        files.write_whole(str(folder(home) / name), os.fsencode(script))
        (folder(home) / name).chmod(0o700)


def missing(home: Home) -> str | None:
    """A script, or else the interpreter or the code that it names, which may be an earlier installation's."""
    for name in _commands(home):
        path = folder(home) / name
        try:
            words = shlex.split(os.fsdecode(path.read_bytes()))
            interpreter, code = words[words.index("exec") + 1], words[words.index("-c") + 2]
        except (OSError, ValueError, IndexError):
            return str(path)
        for needed in (str(path), interpreter, os.path.join(code, "meshnode", "thin")):
            if not os.access(needed, os.X_OK):
                return needed
    return None


def _commands(home: Home) -> dict[str, list[str]]:
    return {
        "pipe": thin_command("pipe", home, "gemini"),
        "report": thin_command("gemini-report", home),
        "wait": thin_command("gemini-wait", home),
    }
