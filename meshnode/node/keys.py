"""This machine's private keys on disk. They are made at its first start."""

import json
import os
from pathlib import Path

from meshnode.core.identity import Identity
from meshnode.net import tls
from meshnode.thin import files
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home


def load(home: Home) -> Identity:
    if not os.path.exists(home.keys):
        if os.path.exists(home.database):
            raise Refused("keys_missing", f"{home.keys} is missing. Restore it from a backup.")
        create(home)
    try:
        keys = json.loads(Path(home.keys).read_bytes())
        tls_key = tls.key_of_pem(Path(home.certificate).read_bytes())
        return Identity(bytes.fromhex(keys["signing"]), bytes.fromhex(keys["box"]), tls_key)
    except (OSError, ValueError, KeyError, TypeError) as error:
        message = f"{home.keys} or {home.certificate} is damaged ({error}). Restore both from a backup."
        raise Refused("keys_damaged", message) from error


def create(home: Home) -> None:
    files.write_whole(home.certificate, tls.new_certificate())
    files.write_whole(home.keys, json.dumps({"signing": os.urandom(32).hex(), "box": os.urandom(32).hex()}).encode())
