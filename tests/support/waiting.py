"""Tests wait for conditions, never for time."""

import os
import time

PATIENCE = int(os.environ.get("PATIENCE", 60))  # only a failing test waits this long


def eventually(condition, patience=PATIENCE):
    """Returns the condition's first true value. It may also fail by an assertion, which is raised in the end."""
    deadline = time.monotonic() + patience
    while True:
        asked = time.monotonic()
        try:
            value = condition()
            assert value, f"still {value!r} after {patience} s"
            return value
        except AssertionError:
            if asked > deadline:
                raise
        # A condition that runs a command is asked less often, or it would take the processor from what it waits for.
        time.sleep(min(0.02 + 3 * (time.monotonic() - asked), 1))
