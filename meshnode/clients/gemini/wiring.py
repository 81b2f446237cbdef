"""What `connect` puts in `settings.json`, and taking it out again. These work on the file's text."""

import shlex
from pathlib import Path
from typing import Any

from meshnode.clients.gemini import jsonc
from meshnode.clients.gemini.jsonc import Place
from meshnode.core import limits
from meshnode.thin.gemini_hooks import WAKE_SETTINGS
from meshnode.thin.hooks import URGENT_HOOK_TIMEOUT

NAME = "meshnode"  # of the server and of each hook
SERVER = ("mcpServers", NAME)
POLICY_PATHS = ("policyPaths",)
# Each with the tools that it is for, if not all.
EVENTS = {
    "SessionStart": None,
    "BeforeAgent": None,
    "BeforeTool": f"^(run_shell_command|mcp_{NAME}_(inbox|send))$",
    "Notification": None,
    "AfterTool": None,
    "AfterAgent": None,
}
BLANK = "{}\n"


def server(command: list[str]) -> dict[str, object]:
    return {"command": "/bin/sh", "args": ["-c", f"exec {_for_shell(command)}"]}


def hooks(scripts: Path) -> dict[str, dict[str, object]]:
    """With `exec`, a hook's parent is the client."""
    report = _for_shell([str(scripts / "report")])
    command = f"test -x {report} && exec {report}"
    groups: dict[str, dict[str, object]] = {}
    for event, tools in EVENTS.items():
        seconds = URGENT_HOOK_TIMEOUT if event == "BeforeTool" else limits.HOOK_TIMEOUT
        hook = {"name": NAME, "type": "command", "command": command, "timeout": seconds * 1000}
        groups[event] = {**({"matcher": tools} if tools else {}), "hooks": [hook]}
    return groups


def scripts_of(text: str) -> Path | None:
    """The folder of scripts that these settings name, which tells which home has connected them."""
    try:
        _, script = shlex.split(jsonc.get(text, SERVER)["args"][1])
    except (TypeError, LookupError, ValueError, AttributeError):
        return None
    return Path(script).parent if script.endswith("/gemini/pipe") else None


def is_whole(text: str) -> bool:
    return scripts_of(text) is not None and all(_own_hooks(text, event) for event in EVENTS)


def has_outdated_hooks(text: str, scripts: Path) -> bool:
    """Wiring that another home has taken, or that the user has taken apart, is not ours to renew."""
    is_ours = scripts_of(text) == scripts and is_whole(text)
    return is_ours and any(group not in _list(text, ("hooks", event)) for event, group in hooks(scripts).items())


def add(text: str, scripts: Path, policies: list[Path], *, wakes: bool) -> str:
    text = jsonc.put(text, SERVER, server([str(scripts / "pipe")]))
    for event, group in hooks(scripts).items():
        text = _append(text, ("hooks", event), group)
    if jsonc.get(text, POLICY_PATHS):  # then the client reads only those, and not its own folder of policies
        for policy in policies:
            text = _append(text, POLICY_PATHS, str(policy))
    for place, value in WAKE_SETTINGS.items() if wakes else ():
        text = jsonc.put(text, place, value)
    return text


def remove(text: str, original: str, policies: list[Path], *, wakes: bool) -> str:
    """`original` is the text before `add`. A setting that the user has changed since then stays."""
    if scripts_of(text):
        text = _restore(text, original, SERVER)
    for event in EVENTS:
        for group, index in reversed(_own_hooks(text, event)):
            place: Place = ("hooks", event, group)
            is_alone = len(jsonc.get(text, (*place, "hooks"))) == 1
            text = _restore(text, original, place if is_alone else (*place, "hooks", index))
    for index, path in reversed(list(enumerate(_list(text, POLICY_PATHS)))):
        if path in map(str, policies):
            text = jsonc.remove(text, (*POLICY_PATHS, index))
    for place, value in WAKE_SETTINGS.items() if wakes else ():
        if jsonc.get(text, place) == value:
            text = _restore(text, original, place)
    return text


def _restore(text: str, original: str, place: Place) -> str:
    if isinstance(place[-1], str) and (earlier := jsonc.source(original, place)):
        return jsonc.replace(text, place, earlier)
    text = jsonc.remove(text, place)
    while (place := place[:-1]) and jsonc.is_empty(text, place):
        if earlier := jsonc.source(original, place):
            return jsonc.replace(text, place, earlier) if jsonc.is_empty(original, place) else text
        text = jsonc.remove(text, place)
    return text


def _own_hooks(text: str, event: str) -> list[tuple[int, int]]:
    return [
        (group, index)
        for group in range(len(_list(text, ("hooks", event))))
        for index, hook in enumerate(_list(text, ("hooks", event, group, "hooks")))
        if isinstance(hook, dict) and hook.get("name") == NAME and "/gemini/report" in str(hook.get("command"))
    ]


def _list(text: str, place: Place) -> list[Any]:
    found = jsonc.get(text, place)
    return found if isinstance(found, list) else []


def _append(text: str, place: Place, value: object) -> str:
    return jsonc.put(text, (*place, len(_list(text, place))), value)


def _for_shell(command: list[str]) -> str:
    """The client expands `$NAME` anywhere in its settings, but not with quotes in between."""
    return shlex.join(command).replace("$", "$''")
