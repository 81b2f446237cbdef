"""What needs no client: finding config folders, and reading their settings."""

import json

import pytest

from meshnode.clients.claude.connect import SettingsFile, find_config_dirs
from meshnode.clients.claude.plugin import TOOL_NAMES
from meshnode.errors import Refused

SERVER = "mcp__plugin_meshnode_meshnode"


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    return tmp_path


def test_accounts_are_found_once_each_and_other_programs_folders_are_not(user_home, monkeypatch):
    for name, content in {
        ".claude/history.jsonl": "",
        ".claude-work/.claude.json": "{}",
        ".claude-synced/settings.json": '{"model": "opus"}',
        ".claude-router/config.json": "{}",
        ".claude-memory/settings.json": '{"MEMORY_PORT": 1}',
        ".claude-notes.txt": "",
    }.items():
        (user_home / name).parent.mkdir(exist_ok=True)
        (user_home / name).write_text(content)
    (user_home / ".claude-workalias").symlink_to(".claude-work")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "~/accounts/third/")

    assert find_config_dirs() == [
        user_home / name for name in (".claude", "accounts/third", ".claude-synced", ".claude-work")
    ]


def test_the_usual_folder_is_made_only_if_no_other_is_named(user_home, monkeypatch):
    assert find_config_dirs() == [user_home / ".claude"]
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user_home / "only"))
    assert find_config_dirs() == [user_home / "only"]


@pytest.mark.parametrize(
    ("rule_list", "rule", "covered"),
    [
        ("allow", SERVER, TOOL_NAMES),
        ("allow", f"{SERVER}__*", TOOL_NAMES),
        ("allow", f"{SERVER}__inbox", [f"{SERVER}__inbox"]),
        ("allow", "mcp__*", []),
        ("allow", "mcp", []),
        ("deny", "mcp__*", TOOL_NAMES),
        ("deny", "Bash(*)", []),
    ],
)
def test_which_tools_a_rule_covers(tmp_path, rule_list, rule, covered):
    settings = SettingsFile(tmp_path)
    settings.path.write_text(json.dumps({"permissions": {rule_list: [rule]}}))
    assert settings.covered(rule_list, TOOL_NAMES) == covered


@pytest.mark.parametrize(
    "content",
    [b'{"model": "opus",}', b"[]", b'{"permissions": {"allow": "Read"}}', "{}".encode("utf-16"), b'{"a": "\xe9"}'],
)
def test_a_file_that_cannot_be_understood_is_named_and_not_written(tmp_path, content):
    settings = SettingsFile(tmp_path)
    settings.path.write_bytes(content)
    with pytest.raises(Refused, match="left alone") as refusal:
        settings.allow(TOOL_NAMES)
    assert str(settings.path) in str(refusal.value)
    assert settings.path.read_bytes() == content
