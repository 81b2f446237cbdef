"""Rules for Gemini CLI's policy engine. They are in files of our own, beside the user's."""

import json
import re
from pathlib import Path

import tomlkit

from meshnode.clients.gemini.wiring import NAME
from meshnode.thin import files, gemini_hooks
from meshnode.thin.tools import TOOLS

Rule = dict[str, object]

_PRIORITY = 300  # above the ban that `tools.core` implies, and below one that the user spells out in `tools.exclude`


def tools_file(config_dir: Path) -> Path:
    return config_dir / "policies" / "meshnode-tools.toml"


def wake_file(config_dir: Path) -> Path:
    return Path(gemini_hooks.wake_policy(str(config_dir)))


def allow_tools() -> Rule:
    return {"mcpName": NAME, "toolName": [tool["name"] for tool in TOOLS], "decision": "allow", "priority": _PRIORITY}


def allow_waiter(command: str) -> Rule:
    """That command and no more: a quote ends it."""
    return {
        "toolName": "run_shell_command",
        "commandRegex": f'{literally(command)}"',
        "decision": "allow",
        "priority": _PRIORITY,
    }


def literally(text: str) -> str:
    """A pattern for it. Patterns are RE2's, and are matched against a call's arguments as JSON."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", json.dumps(text, ensure_ascii=False)[1:-1])


def write(path: Path, *rules: Rule) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_whole(str(path), _content(*rules))


def holds(path: Path, rule: Rule) -> bool:
    return path.is_file() and path.read_bytes() == _content(rule)


def _content(*rules: Rule) -> bytes:
    heading = "# Written by meshnode, which may write it again. Put rules of your own in another file.\n"
    return (heading + tomlkit.dumps({"rule": list(rules)})).encode()
