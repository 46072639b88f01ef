"""Spares a process of ours the modules that its dependencies import and that it has no use for.

Only a command, a daemon or the stock AM calls this. The library leaves its host's imports alone.
"""

import importlib.machinery
import importlib.util
import sys
from typing import Any

# A dependency imports each, and looks at nothing in it. If one is used after all, it is loaded then.
_POSTPONED = frozenset({
    "calendar",
    *(f"{package}.{part}" for package in ("attr", "attrs") for part in ("converters", "filters", "validators")),
    "google.protobuf.descriptor_database",
    "google.protobuf.text_encoding",
    "google.protobuf.internal.python_message",  # The implementation in Python, beside the one in C.
    "http.cookiejar",  # For Twisted, and with it urllib, http.client and email.
    "twisted.internet.udp",
    "twisted.internet.unix",
})  # fmt: skip


class _Postponer:
    @staticmethod
    def find_spec(name: str, path: Any, target: object = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _POSTPONED else None
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
        return spec


def skip_unused_imports() -> None:
    if _Postponer not in sys.meta_path:
        sys.meta_path.insert(0, _Postponer)


def do_without_pyopenssl() -> None:
    """Twisted imports it wherever it is installed, for 12 MiB and a tenth of a second. Our TLS is Python's own."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("OpenSSL", None)


def allow_pyopenssl() -> None:
    """For plugins and file systems, once Twisted has been imported."""
    if sys.modules.get("OpenSSL", True) is None:
        del sys.modules["OpenSSL"]
