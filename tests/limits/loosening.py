"""Makes the product take one limit as twice what it is, while the tests still see its true value."""

import os
import sys
from types import ModuleType

from meshnode.core import limits
from meshnode.thin import control

VARIABLE = "LOOSENED_LIMIT"
read_on_import = set()  # the limits that the product has built into its models and constants


class _TwoFaced(ModuleType):
    loosened = None

    def __getattribute__(self, name):
        value = super().__getattribute__(name)
        if name.isupper() and sys._getframe(1).f_globals.get("__name__", "").startswith("meshnode."):
            if _TwoFaced.loosened is None:
                read_on_import.add(name)
            elif name == _TwoFaced.loosened:
                return range(value.start, value.stop + len(value)) if isinstance(value, range) else 2 * value
        return value


def watch():
    limits.__class__ = control.__class__ = _TwoFaced


def loosen(name):
    """Loosen the limit in this process, and in those that it starts."""
    watch()
    _TwoFaced.loosened = os.environ[VARIABLE] = name


def follow():
    """Loosen the limit that the process which started this one has loosened."""
    loosen(os.environ[VARIABLE])
