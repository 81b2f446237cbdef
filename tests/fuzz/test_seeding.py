import importlib
import sys

from hypothesis import given, settings
from hypothesis import strategies as st


def examples():
    @settings(max_examples=300)
    @given(st.text())
    def note(text):
        drawn.append(text)

    drawn = []
    note()
    return drawn


def test_loading_a_module_changes_no_example(tmp_path_factory, monkeypatch):
    before, folder = examples(), tmp_path_factory.mktemp("modules")
    (folder / "wordy.py").write_text(f"WORDS = {[f'word {number}' for number in range(500)]}")
    monkeypatch.syspath_prepend(folder)
    importlib.import_module("wordy")
    try:
        assert examples() == before
    finally:
        del sys.modules["wordy"]
