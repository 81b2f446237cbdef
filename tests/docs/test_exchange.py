"""The exchange that opens the README is played on two real nodes, which must print just what the README shows.

The nodes, the MCP pipes and the hooks are real. A shell stands in for each client, and the README for each model.
"""

import ast
import copy
import json
import re
import shlex
import subprocess
import textwrap
from contextlib import ExitStack

from meshnode.thin.launch import thin_command
from tests.docs.pages import Transcript, blocks, page
from tests.support.pipes import PipeClient
from tests.support.waiting import PATIENCE, eventually

WAKES = 2  # the exit status with which a hook makes Claude Code start a turn


class Session:
    """A session as Claude Code would run it: a process with our pipe as its child, for which the hooks are run."""

    def __init__(self, stack, machine, folder):
        self._stack = stack
        self._machine = machine
        self._folder = machine.folder / folder
        self._folder.mkdir()
        client = copy.copy(machine)  # `exit` keeps the shell alive as the pipe's parent
        client.command = ["sh", "-c", shlex.join(thin_command("pipe", machine.home, "claude")) + "; exit"]
        self.pipe = PipeClient(client, cwd=self._folder).initialize()
        stack.callback(self.pipe.close)
        assert self._hook("claude-report").wait(PATIENCE) == 0
        self.pipe.response(self.pipe.request("tools/list", {}))
        self._waiter = self._hook("claude-wait")

    def await_wake(self):
        assert self._waiter.wait(PATIENCE) == WAKES

    def _hook(self, program):
        hook = subprocess.Popen(
            thin_command(program, self._machine.home),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**self._machine.env, "CLAUDE_PID": str(self.pipe.process.pid)},
        )
        self._stack.enter_context(hook)
        self._stack.callback(hook.kill)
        with hook.stdin:
            fields = {"hook_event_name": "SessionStart", "session_id": self._folder.name, "cwd": str(self._folder)}
            hook.stdin.write(json.dumps(fields).encode())
        return hook


def wakeable(machine):
    return {agent["address"] for agent in machine.json("peers")["agents"] if agent["wakeable"]}


def parse_call(typed):
    call = ast.parse(typed, mode="eval").body
    return call.func.id, {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def test_the_readme_opens_with_what_real_nodes_print(mesh):
    exchange, transcript = blocks(page("README.md"), "text")[0], Transcript()
    before, *steps = re.split(r"^(\S+) (wakes and )?calls (.*)\n", exchange, flags=re.M)
    assert (before, bool(steps)) == ("", True)
    desk, laptop = mesh("desk", "laptop")
    with ExitStack() as stack:
        sessions = {"web@desk": Session(stack, desk, "web"), "api@laptop": Session(stack, laptop, "api")}
        eventually(lambda: sessions.keys() <= wakeable(desk) & wakeable(laptop))
        for start in range(0, len(steps), 4):
            address, wakes, call, shown = steps[start : start + 4]
            if wakes:
                sessions[address].await_wake()
            tool, arguments = parse_call(transcript.with_real_ids(call))
            transcript.expect(textwrap.dedent(shown), sessions[address].pipe.call(tool, **arguments) + "\n")
