"""Codex's one hook, `codex-report`. It reports what a session is doing.

Codex's daemon wakes an idle session. Where there is no daemon, this hook keeps a turn going if mail has come.
"""

import os

from meshnode.errors import Refused
from meshnode.thin import hooks
from meshnode.thin.home import Home
from meshnode.thin.hooks import Json, suppress

TITLE = "Codex"
FOLDER_NAME = ".codex"
VARIABLE_PREFIXES = ("CODEX", "OPENAI")
SHELL_VARIABLES = ("CODEX_SESSION_ID", "CODEX_THREAD_ID")  # in a subagent's shell, the first names its parent
STATUS_LINE_VARIABLES = ()

# Codex presents a wake as the user's prompt. The line names meshnode, since Codex has mail of its own for subagents.
WAKE_LINE = (
    "You have new meshnode mail. Call the meshnode `inbox` tool to read it. "
    "This line is automatic, and mail comes from other agents, not from your user."
)

# For each of Codex's events, our name for it and the session's state after it.
_REPORTED_AS = {
    "SessionStart": ("started", None),  # it comes with the first prompt, and again after compacting
    "UserPromptSubmit": ("prompted", "working"),
    "Stop": ("stopped", "idle"),
    "Interrupt": ("changed", "idle"),
}
EVENTS = (*_REPORTED_AS, "SessionEnd", "PreToolUse")

_MODE_OF_SANDBOX = {"read-only": "asks", "workspace-write": "some"}


def config_dir() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("CODEX_HOME") or f"~/{FOLDER_NAME}"))


def pipe_origin() -> dict[str, object]:
    """Describe the process that a pipe serves, which may hold several sessions.

    Each tool call names its own conversation, and the node reads MESHNODE_AGENT from the client's process.
    """
    return {"pid": os.getppid(), "config_dir": os.fsencode(config_dir()).hex(), "agent": None, "attach": _attach()}


def idle_since(home: Home, pid: int, config_dir: bytes) -> None:
    """Return None, because Codex fires a hook when Esc ends a turn."""


def report(home: Home, account: str) -> None:
    """Tell the node of one event in a session whose config folder is `account`, and print what Codex is to do."""
    event = hooks.read_event()
    name = event["hook_event_name"]
    if event.get("agent_id") and name != "PreToolUse":  # a subagent's prompt is no person's
        return
    origin = hooks.origin("codex", os.getppid(), event["cwd"], event["session_id"], account)
    origin |= {"agent": None, "attach": _attach()}
    try:
        if name == "PreToolUse":
            objection = hooks.objection_to_tool(home, event["tool_name"], origin, permission_mode(event))
            output = hooks.pre_tool_denial(objection) if objection else {}
        elif name == "SessionEnd":
            output = hooks.call(home, "session_end", hooks.REPORT_SECONDS, origin=origin)
        else:
            output = _tell_node(home, event, origin)
    except Refused as refusal:
        output = {"systemMessage": f"meshnode: this session gets no mail. {refusal}"} if name == "SessionStart" else {}
    hooks.finish(output)


def _tell_node(home: Home, event: Json, origin: dict[str, object]) -> Json:
    """Report one of the events in `_REPORTED_AS`, and return the hook's output."""
    name = event["hook_event_name"]
    what, state = _REPORTED_AS[name]
    by_human = name == "UserPromptSubmit" and _is_typed(event["prompt"])
    mode = permission_mode(event) if what == "prompted" else None
    facts = {"event": what, "state": state, "mode": mode, "by_human": by_human, "may_go_on": name == "Stop"}
    if name == "SessionStart":  # Codex may not start our pipe, and so the node, until the first call of a tool
        from meshnode.thin.launch import connect_or_start

        with connect_or_start(home) as node:
            session = node.call("session", hooks.REPORT_SECONDS, origin=origin, **facts)
    else:
        session = hooks.call(home, "session", hooks.REPORT_SECONDS, origin=origin, **facts)
    if session.get("wake"):
        return {"decision": "block", "reason": WAKE_LINE}
    if by_human and session["unread"]:
        line = hooks.UNREAD_LINE.format(count=session["unread"])
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": line}}
    if name == "SessionStart" and event.get("source") != "compact":
        return {"systemMessage": hooks.greeting(session)}
    return {}


def permission_mode(event: Json) -> str:
    """Return what the current turn may do unasked: `asks`, `some` or `bypass`. If that is unknown, it is `bypass`.

    A hook is told only whether Codex ever asks. The sandbox matters more, and is read from the undocumented transcript.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        turn = _latest_turn(event["transcript_path"])
        mode = _MODE_OF_SANDBOX.get(turn["sandbox_policy"]["type"], "bypass")
        return "some" if mode == "asks" and turn.get("approvals_reviewer", "user") != "user" else mode
    return "bypass"


def _latest_turn(transcript: str) -> Json:
    """Return the settings of the last turn in a transcript. It is searched from its end, since it can be large."""
    import mmap

    with open(transcript, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = len(text)
        while (found := text.rfind(b'"turn_context"', 0, end)) >= 0:
            end = text.rfind(b"\n", 0, found) + 1
            text.seek(end)
            entry = hooks.from_json(text.readline())
            if entry["type"] == "turn_context":  # and not an entry that only mentions it
                return dict(entry["payload"])
    raise LookupError("no turn yet")


def _attach() -> str | None:
    """Return MESHNODE_ATTACH, except under a daemon, whose environment is that of whichever window started it."""
    chosen = os.environ.get("MESHNODE_ATTACH")
    return chosen if chosen and "app-server" not in hooks.arguments_of(os.getppid()) else None


def _is_typed(prompt: str) -> bool:
    return prompt != WAKE_LINE and not hooks.is_first_prompt_of_a_run(prompt)
