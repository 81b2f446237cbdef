"""Gemini CLI, as `registry.Client` asks for it."""

from contextlib import suppress
from pathlib import Path

from meshnode.clients import wording
from meshnode.clients.gemini import scripts, wiring
from meshnode.clients.gemini.account import RECORDS, Account
from meshnode.clients.gemini.checks import check_wiring
from meshnode.clients.gemini.folders import current_config_dir, find_config_dirs, find_program
from meshnode.clients.gemini.settings import editable
from meshnode.clients.registry import Agrees, Connected
from meshnode.thin.errors import Refused
from meshnode.thin.gemini_hooks import FOLDER_NAME
from meshnode.thin.home import Home

__all__ = ["check_wiring", "current_config_dir", "find_config_dirs", "find_program"]

TITLE = "Gemini CLI"
WIRING = "the server and the hooks"
ACCOUNT_VARIABLES = (
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_LOCATION",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_GENAI_USE_GCA",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "GOOGLE_VERTEX_BASE_URL",
)

_WAKE_QUESTION = (
    "Let mail wake an idle Gemini CLI session? That turns on two experimental settings, experimental.modelSteering and "
    "tools.shell.backgroundCompletionBehavior. With them, what any background command prints reaches the model as if "
    "you had typed it, and so does what you type during a turn."
)
_WAKE_SKIPPED = (
    "Skipped: the experimental settings that let mail wake an idle Gemini CLI session. It looks for mail as each turn "
    "ends. `meshnode connect gemini --yes` turns them on."
)
_FIRST_TURN = "A Gemini CLI session can be woken once it has had its first prompt, in a folder that it trusts."

connected_config_dirs = RECORDS.config_dirs


def connect(home: Home, config_dir: Path, agrees: Agrees) -> Connected:
    if FOLDER_NAME not in (config_dir.name, config_dir.resolve().name):
        raise Refused(
            "bad_config_dir",
            f"Gemini CLI would never read {config_dir}. Its folder is `{FOLDER_NAME}`, in your home or in "
            "GEMINI_CLI_HOME. Name that one.",
        )
    account = Account(home, config_dir)
    has_wake = account.wakes()  # which refuses settings that are of no use, before anything is asked
    allow_tools = account.allows_tools() or agrees(wording.pre_allow_question(TITLE))
    wakes = has_wake or agrees(_WAKE_QUESTION)
    account.connect(allow_tools=allow_tools, wakes=wakes)
    remarks = [] if allow_tools else [wording.pre_allow_skipped("gemini")]
    remarks.append(_FIRST_TURN if wakes else _WAKE_SKIPPED)
    return Connected(config_dir, {"pre_allowed": allow_tools, "wakes": wakes}, remarks)


def disconnect(home: Home, config_dir: Path) -> bool:
    return Account(home, config_dir).disconnect()


def refresh(home: Home) -> None:
    if scripts.folder(home).exists():
        scripts.write(home)
    for config_dir in connected_config_dirs(home):
        account = Account(home, config_dir)
        with suppress(Refused, OSError):  # `doctor` names the cause
            if wiring.has_outdated_hooks(editable(account.settings.text()), scripts.folder(home)):
                account.connect(allow_tools=account.allows_tools(), wakes=account.wakes())
