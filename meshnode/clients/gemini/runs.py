"""Starts Gemini CLI for mail. Its policy engine limits the tools, and its file tools keep to the workspace."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from meshnode.clients import output as printed
from meshnode.clients.gemini import policies, wiring
from meshnode.clients.gemini.policies import Rule
from meshnode.clients.gemini.run_home import RunHome
from meshnode.clients.runs import Access, Ending, Launch, Order
from meshnode.thin.errors import Refused
from meshnode.thin.files import lies_in
from meshnode.thin.gemini_hooks import WAKE_SETTINGS, has_wake_settings

Settings = dict[tuple[str, ...], object]

_READING = ["read_file", "list_directory", "glob", "grep_search"]
_WRITING = ["write_file", "replace"]
_CLIENT_SETTINGS = r'\.(gemini|claude|codex|mcp\.json)[/"]'
_EVERY_RUN: Settings = {
    ("security", "folderTrust", "enabled"): False,  # the owner has chosen the folder
    ("general", "enableAutoUpdate"): False,
    ("general", "enableAutoUpdateNotification"): False,
    ("advanced", "ignoreLocalEnv"): True,
    ("tools", "useRipgrep"): False,  # or it may download that for each run
    ("ide", "hasSeenNudge"): True,
}
_CONTEXT = "GEMINI.md"
_WHERE = (
    "The project is the folder {folder}. The current folder is empty and is not the project, so give every tool an "
    "absolute path.\n"
)


def unconfined(access: Access) -> str | None:
    return "With full access Gemini CLI runs commands, which can read all that you can." if access == "full" else None


def launch(order: Order) -> Launch:
    options = ["--output-format", "stream-json", f"--prompt={order.prompt}"]
    return _launch(order, RunHome(order), options, {wiring.SERVER: _server(order.pipe)}, {})


def launch_interactive(order: Order, agent: str) -> Launch:
    home = RunHome(order)
    scripts = wiring.scripts_of(home.owners_settings)
    if scripts is None:
        raise Refused("not_connected", "Gemini CLI is not connected here. Run `meshnode connect gemini`.")
    settings: Settings = {
        wiring.SERVER: _server([str(scripts / "pipe")]),
        ("hooks",): {event: [group] for event, group in wiring.hooks(scripts).items()},
    }
    if policies.wake_file(home.owners_dir).exists() and has_wake_settings(home.owners_settings):
        settings |= WAKE_SETTINGS
        policies.write(policies.wake_file(home.config_dir), policies.allow_waiter(shlex.quote(str(scripts / "wait"))))
    environment = {"MESHNODE_AGENT": agent, "MESHNODE_FIRST_PROMPT": order.prompt}
    return _launch(order, home, [f"--prompt-interactive={order.prompt}"], settings, environment)


def ending(output: str, errors: str) -> Ending:
    events = printed.events(output)
    conversation = next((event.get("session_id") for event in events if event.get("type") == "init"), None)
    result = next((event for event in reversed(events) if event.get("type") == "result"), None)
    if result and result.get("status") == "success":
        return Ending(answer=_last_words(events) or None, conversation=conversation)
    reported = [event.get("message") for event in events if event.get("type") == "error"]
    failure = (result or {}).get("error", {}).get("message") or (reported[-1] if reported else None)
    # Once it has started, what it has on standard error is only chatter.
    return Ending(conversation=conversation, failure=failure or (None if conversation else printed.complaint(errors)))


def _last_words(events: list[dict[str, Any]]) -> str:
    """They come in pieces. What the model said before its last tool call is not its answer."""
    words = ""
    for event in events:
        if event.get("type") == "tool_result":
            words = ""
        elif event.get("type") == "message" and event.get("role") == "assistant":
            words += event.get("content", "")
    return words


def _launch(order: Order, home: RunHome, options: list[str], settings: Settings, environment: dict[str, str]) -> Launch:
    if order.access == "full":
        start_in = order.folder.resolve()
        options = ["--approval-mode=yolo", *options]
    else:
        _refuse_context_from_outside(order.folder.resolve())
        # It starts elsewhere, since the settings and variables of its first folder can run commands and add folders.
        start_in = (home.path / "empty").resolve()
        start_in.mkdir(parents=True)
        (start_in / _CONTEXT).write_bytes(os.fsencode(_WHERE.format(folder=order.folder.resolve())))
        # With no markers it neither loads nor imports context from a repository that the folder lies in.
        settings = {**settings, ("context",): {"includeDirectories": ["$MESHNODE_FOLDER"], "memoryBoundaryMarkers": []}}
    home.make(start_in, {**_EVERY_RUN, **settings})
    policies.write(policies.tools_file(home.config_dir), policies.allow_tools(), *_limits(order))
    if order.resume:
        options = [f"--resume={order.resume}", *options]
    elif order.fork:
        options = [f"--session-file={home.copy_of(order.fork)}", *options]
    command = [order.program, f"--allowed-mcp-server-names={wiring.NAME}", *options]
    return Launch(
        ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(start_in), *command],
        {
            **environment,
            "GEMINI_CLI_HOME": str(home.path),
            "GEMINI_CLI_IDE_WORKSPACE_PATH": "",  # an editor's terminal would add its folders
            "MESHNODE_FOLDER": str(order.folder.resolve()),
        },
    )


def _refuse_context_from_outside(folder: Path) -> None:
    """The client's tools refuse a link out of the folder. Its loader of context follows one, and is always on."""
    for place, _, _ in os.walk(folder):
        path = os.path.join(place, _CONTEXT)
        if os.path.islink(path) and not lies_in(path, folder):
            raise Refused(
                "link_out_of_folder",
                f"{path} is a link out of the folder, which Gemini CLI would follow. Put a copy in its place.",
            )


def _server(command: list[str]) -> dict[str, object]:
    return {**wiring.server(command), "cwd": "$MESHNODE_FOLDER"}


def _limits(order: Order) -> list[Rule]:
    if order.access == "full":
        return []
    folder = f"{order.folder.resolve()}/"
    below = policies.literally(folder) if re.search(_CLIENT_SETTINGS, folder) else ""  # as a worktree in `.claude` is
    settings = rf'(?i)\x00"file_path":"{below}[^\x00]*{_CLIENT_SETTINGS}'
    return [
        {"toolName": "*", "decision": "deny", "priority": 100},
        {"toolName": _READING + _WRITING * (order.access == "write"), "decision": "allow", "priority": 200},
        # A client's own settings can run commands in the owner's next session there.
        {"toolName": _WRITING, "argsPattern": settings, "decision": "deny", "priority": 250},
    ]
