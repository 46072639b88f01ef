"""A network namespace with only loopback, which vanishes with the last process in it."""

import ctypes
import shutil
import subprocess

_CLONE_NEWNET = 0x40000000
_entered = False


def enter() -> None:
    """Does nothing without root and `ip`. Call it before any thread is started."""
    global _entered
    if shutil.which("ip") and ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing on a host that has only 127.0.0.1.
        subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        _entered = True


def is_private() -> bool:
    return _entered
