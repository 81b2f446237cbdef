"""The former home of `meshnode.errors`."""

from meshnode.errors import Refused, first_cause

__all__ = ["Refused", "first_cause"]
