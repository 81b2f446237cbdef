import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from meshnode.clients.claude import plugin
from meshnode.clients.claude.connect import refresh
from meshnode.thin.home import Home
from meshnode.thin.launch import thin_command
from tests.support.waiting import PATIENCE


def test_a_session_that_can_have_no_mailbox_says_so_and_keeps_no_waiter(machine):
    desk = machine("desk")
    desk.run("init")
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "one", "cwd": str(desk.folder)})
    environment = {**desk.env, "MESHNODE_AGENT": "code review", "CLAUDE_PID": str(os.getpid())}
    report, _ = (
        subprocess.run(
            thin_command(hook, desk.home),
            input=event.encode(),
            env=environment,
            capture_output=True,
            check=True,
            timeout=PATIENCE,
        )
        for hook in ("claude-report", "claude-wait")
    )
    assert "gets no mail. Check MESHNODE_AGENT: 'code review'" in json.loads(report.stdout)["systemMessage"]


@pytest.mark.skipif(sys.platform != "linux", reason="only /proc tells that cheaply")
def test_a_waiter_ends_with_a_client_that_nobody_has_collected(machine):
    desk = machine("desk")
    desk.run("init")
    desk.run("down")
    event = json.dumps({"hook_event_name": "Stop", "session_id": "one", "cwd": str(desk.folder)})
    with subprocess.Popen(["true"]) as client:
        waiter = subprocess.run(
            thin_command("claude-wait", desk.home),
            input=event.encode(),
            env={**desk.env, "CLAUDE_PID": str(client.pid)},
            timeout=PATIENCE,
        )
    assert waiter.returncode == 0


def hook_says(desk, program, environment=(), **event):
    done = subprocess.run(
        thin_command(program, desk.home),
        input=json.dumps({"session_id": "one", "cwd": str(desk.folder), **event}).encode(),
        env={**desk.env, "CLAUDE_PID": str(os.getpid()), **dict(environment)},
        capture_output=True,
        check=True,
        timeout=PATIENCE,
    )
    return done.stdout.decode()


def test_the_greeting_tells_of_the_variable_and_of_a_pause(machine):
    desk = machine("desk")
    desk.run("init")
    desk.run("pause")
    start = {"hook_event_name": "SessionStart"}
    assert "Check MESHNODE_ATTACH" in hook_says(desk, "claude-report", {"MESHNODE_ATTACH": "maybe"}, **start)
    greeting = hook_says(desk, "claude-report", {"MESHNODE_ATTACH": "off"}, **start)
    assert "detached" in greeting
    assert "paused" in greeting


def test_the_hook_before_a_tool_starts_the_node_and_keeps_its_variable_from_it(machine):
    desk = machine("desk")
    desk.run("init")
    desk.kill()
    event = {"tool_name": "mcp__meshnode__inbox", "permission_mode": "bypassPermissions"}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        assert not hook_says(desk, "claude-tool", {"MESHNODE_ATTACH": "prompt", "CLAUDE_PID": str(client.pid)}, **event)
        assert "MESHNODE_ATTACH" not in psutil.Process(desk.node_pid()).environ()
        (session,) = desk.json("sessions")["sessions"]
    assert (session["mode"], session["attachment"]) == ("bypass", "prompt")


def test_an_upgrade_brings_the_new_hooks_and_the_slash_commands(tmp_path):
    home = Home(str(tmp_path))
    installed = plugin.write(home) / "plugin"
    shutil.rmtree(installed / "commands")
    (installed / "hooks" / "hooks.json").write_text('{"hooks": {}}')
    assert not plugin.is_whole(home)
    refresh(home)
    assert plugin.is_whole(home)
    assert "PreToolUse" in json.loads((installed / "hooks" / "hooks.json").read_text())["hooks"]
