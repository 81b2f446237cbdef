"""Finds Gemini CLI and its config folders."""

from pathlib import Path

from meshnode.clients.folders import config_dirs, program_on_path
from meshnode.thin import gemini_hooks


def find_program() -> str | None:
    return program_on_path("gemini")


def usual_config_dir() -> Path:
    return Path.home() / gemini_hooks.FOLDER_NAME


def current_config_dir() -> Path:
    return Path(gemini_hooks.config_dir())


def find_config_dirs() -> list[Path]:
    return config_dirs(usual_config_dir(), current_config_dir())
