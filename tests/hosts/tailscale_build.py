"""Builds Tailscale into .tools, once for all test processes.

It needs only the standard library, so that `scripts/test` can start it before anything is installed.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

SOURCE = Path(__file__).with_name("coordinator")
TOOLS = Path(__file__).parents[2] / ".tools"

# Parts of Tailscale that only lengthen the build, or that look for a cloud or a router.
_LEFT_OUT = (
    "aws kube systray webclient drive taildrop tpm tap bird synology clientupdate relayserver flashappliance "
    "identityfederation oauthkey qrcodes cloud portmapper captiveportal"
)
_UNOPTIMISED = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]  # the build takes far longer than the tests
_SELDOM_COLLECTING = {"GOGC": "800"}  # a seventh less time, for more memory


def build():
    """Return the folder with `tailscale`, `tailscaled` and `coordinator`."""
    recipe = b"".join(path.read_bytes() for path in sorted(SOURCE.iterdir())) + _LEFT_OUT.encode()
    folder = TOOLS / f"tailscale-{hashlib.sha256(recipe).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.copytree(SOURCE, folder, dirs_exist_ok=True)  # Go writes its sums beside the source
            tags = ",".join(f"ts_omit_{part}" for part in _LEFT_OUT.split())
            packages = [".", "tailscale.com/cmd/tailscale", "tailscale.com/cmd/tailscaled"]
            subprocess.run(
                ["go", "build", "-mod=mod", "-tags", tags, *_UNOPTIMISED, "-o", "bin/", *packages],
                cwd=folder,
                env={**os.environ, "CGO_ENABLED": "0", **_SELDOM_COLLECTING},
                capture_output=True,
                text=True,
                check=True,
            )
            (folder / "built").touch()
    return folder / "bin"


if __name__ == "__main__":
    with suppress(OSError, subprocess.CalledProcessError):  # the tests try again, and say what has failed
        build()
