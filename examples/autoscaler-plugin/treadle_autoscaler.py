"""Appends a line of JSON to a file for each ask that no node takes, for an autoscaler to follow.

plugins:
  autoscaler:
    file: /var/lib/treadle/wanted.jsonl
    domains: {zone: [a, b, c]}    # where the autoscaler can add nodes
"""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yarn_common.plugin import Plugin, Unplaceable


class Autoscaler(Plugin):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        if unknown := sorted(set(settings) - {"file", "domains"}):
            raise ValueError(f"{unknown[0]!r} is not a setting. The settings are `file` and `domains`.")
        file, domains = settings.get("file"), settings.get("domains", {})
        if not isinstance(file, str) or not Path(file).is_absolute():
            raise ValueError("Set `file` to an absolute path.")
        if not isinstance(domains, Mapping) or not all(isinstance(names, list) for names in domains.values()):
            raise ValueError("Write `domains` like {zone: [a, b, c]}.")
        self._file = Path(file)
        self._domains = {scope: [str(name) for name in names] for scope, names in domains.items()}
        try:
            self._file.open("a").close()
        except OSError as error:
            raise ValueError(f"Cannot write {file}: {error.strerror}.") from None

    def unplaceable(self, ask: Unplaceable) -> None:
        wanted = {
            "version": 1,
            "time": time.time(),
            "application": ask.application,
            "ask": ask.name,
            "count": ask.count,
            "resources": dict(ask.shape.resources.items()),
            "partition": ask.shape.partition,
            "select": ask.shape.rules.select,
            "domains": {scope: self._where(scope, counts) for scope, counts in ask.domains.items()},
            "reasons": sorted({refusal.reason.value for refusal in ask.refusals}),
        }
        with self._file.open("a") as stream:
            stream.write(json.dumps(wanted) + "\n")

    def _where(self, scope: str, counts: Mapping[str, int]) -> list[str]:
        """Returns the domains that have no node yet, or else those with the fewest of the ask's containers."""
        missing = [name for name in self._domains.get(scope, []) if name not in counts]
        fewest = min(counts.values(), default=0)
        return missing or sorted(name for name, count in counts.items() if count == fewest)
