"""Programs that only the tests need. Run this first: nothing can be downloaded inside the sandbox."""

import shutil

from modelyard.process import run
from modelyard.sandbox.packages import from_conda, from_debian


def openssh():
    return from_conda("openssh", "openssh")


def pebble():
    return from_debian("pebble", "pebble") / "usr/bin/pebble"


def actionlint():
    return from_conda("actionlint", "actionlint") / "bin/actionlint"


def installed(program, *others):
    """It needs its libraries in place, so it is installed."""
    if not shutil.which(program):
        run("apt-get", "update")
        run("apt-get", "install", "-y", "--no-remove", "--no-install-recommends", program, *others)
    return shutil.which(program)


def chromium():
    return installed("chromium", "fonts-dejavu-core")


if __name__ == "__main__":
    openssh()
    pebble()
    actionlint()
    chromium()
    installed("curl")  # for the tutorials
    installed("openssl")
