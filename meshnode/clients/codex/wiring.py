"""What meshnode adds to Codex's `config.toml`, and how it is told from what is the user's."""

import re
import shlex
from pathlib import Path
from typing import Any

from meshnode.clients.codex.records import SERVER, UNLOAD_DELAY
from meshnode.clients.codex.toml_text import TomlText
from meshnode.core import limits
from meshnode.thin.codex_hooks import EVENTS
from meshnode.thin.home import Home
from meshnode.thin.hooks import URGENT_HOOK_TIMEOUT
from meshnode.thin.launch import thin_command
from meshnode.thin.tools import TOOLS

SERVER_PATH = ("mcp_servers", SERVER)

_OURS = "meshnode.thin.entry"  # in each of our commands
_TRUST = ("hooks", "state")  # Codex's verdicts on hooks, by their file, event and place
_TIMEOUTS = {
    "Interrupt": limits.CODEX_END_HOOK_TIMEOUT,
    "SessionEnd": limits.CODEX_END_HOOK_TIMEOUT,
    "PreToolUse": URGENT_HOOK_TIMEOUT,
}


def server(command: list[str]) -> dict[str, object]:
    return {
        "command": command[0],
        "args": command[1:],
        "tool_timeout_sec": 2 * limits.TOOL_WAIT,
        "tools": {tool["name"]: {"output_token_limit": limits.CODEX_RESULT_TOKENS} for tool in TOOLS},
    }


def is_ours(entry: object) -> bool:
    return _OURS in str(entry)


def served_home(settings: TomlText) -> str | None:
    arguments = settings.get(*SERVER_PATH, "args")
    return str(arguments[-2]) if is_ours(arguments) and arguments[-3:-2] == ["pipe"] else None


def add(settings: TomlText, home: Home, config_dir: Path) -> None:
    """What is there already stays where it is, so that Codex goes on trusting it."""
    ours = {
        **server(thin_command("pipe", home, "codex")),
        "env": {"CODEX_HOME": str(config_dir)},
        "env_vars": ["MESHNODE_RUN", "MESHNODE_ATTACH"],
    }
    settings.put(SERVER_PATH, _merged(settings.get(*SERVER_PATH) or {}, ours))
    # With `exec`, the hook's parent is Codex whichever shell runs it.
    command = f"exec {shlex.join(thin_command('codex-report', home, str(config_dir)))}"
    for event in EVENTS:
        group: dict[str, object] = {"matcher": f"^mcp__{SERVER}__"} if event == "PreToolUse" else {}
        group["hooks"] = [{"type": "command", "command": command, "timeout": _TIMEOUTS.get(event, limits.HOOK_TIMEOUT)}]
        if group not in (settings.get("hooks", event) or []):
            _remove_hooks(settings, config_dir, event)
            settings.append(("hooks", event), group)


def trust(settings: TomlText, hashes: dict[str, str]) -> None:
    for key, digest in hashes.items():
        settings.put((*_TRUST, key), {"trusted_hash": digest})


def remove(settings: TomlText, config_dir: Path, before: TomlText) -> None:
    if is_ours(settings.get(*SERVER_PATH)):
        settings.delete(SERVER_PATH)
    for event in EVENTS:
        _remove_hooks(settings, config_dir, event)
    for path in [("mcp_servers",), *(("hooks", event) for event in EVENTS), _TRUST, ("hooks",)]:
        if not settings.get(*path) and before.get(*path) is None:
            settings.delete(path)


def restore_unload_delay(settings: TomlText, before: TomlText) -> None:
    if settings.get(UNLOAD_DELAY) != 0:  # the user has chosen another since
        return
    if before.get(UNLOAD_DELAY) is None:
        settings.delete((UNLOAD_DELAY,))
    else:
        settings.put((UNLOAD_DELAY,), before.get(UNLOAD_DELAY))


def _merged(theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """Keeps what the user has added to our entry, such as a tool that is to ask first."""
    merged = {key: value for key, value in theirs.items() if key != "enabled"}
    for key, value in ours.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both_tables else value
    return merged


def _remove_hooks(settings: TomlText, config_dir: Path, event: str) -> None:
    groups = settings.get("hooks", event) or []
    for place in reversed([place for place, group in enumerate(groups) if is_ours(group)]):
        settings.delete(("hooks", event, place))
        _close_gap_in_trust(settings, config_dir, event, place)


def _close_gap_in_trust(settings: TomlText, config_dir: Path, event: str, gap: int) -> None:
    """The user's later hooks have moved up a place. Codex would stop running them until they were reviewed again."""
    files = "|".join(re.escape(str(each / "config.toml")) for each in (config_dir, config_dir.resolve()))
    label = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
    pattern = re.compile(rf"((?:{files}):{label}):(\d+):(\d+)")
    verdicts = settings.get(*_TRUST) or {}
    for found in sorted(filter(None, map(pattern.fullmatch, verdicts)), key=lambda found: int(found[2])):
        if int(found[2]) >= gap:
            settings.delete((*_TRUST, found[0]))
        if int(found[2]) > gap:
            settings.put((*_TRUST, f"{found[1]}:{int(found[2]) - 1}:{found[3]}"), verdicts[found[0]])
