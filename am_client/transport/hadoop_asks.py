"""Asks as Hadoop's own RM takes them."""

from collections.abc import Callable, Sequence

import attrs

from am_client.events import NeedsTreadle
from yarn_common.documents import codec
from yarn_common.model.asks import ANYWHERE, Ask, AskKey, Row
from yarn_common.model.records import DEFAULT_RACK
from yarn_common.model.reports import NodeReport
from yarn_common.model.rules import NO_RULES


def check_ask(ask: Ask) -> None:
    """Raises NeedsTreadle if an ask has keys that Hadoop's RM lacks."""
    extensions = codec.unstructure(attrs.evolve(ask.rules, name=""), terse=True)
    if extensions:
        raise NeedsTreadle(
            f"This cluster's RM is Hadoop's, which has no {' or '.join(extensions)}. "
            "Leave that out of the ask, or use Treadle's RM."
        )


class HadoopRows:
    """Adds a row for each host's rack, and strips Treadle's rules.

    Hadoop's RM ignores a host whose rack is not asked for too, and leaves the look-up to the AM.
    """

    def __init__(self, list_nodes: Callable[[], Sequence[NodeReport]]) -> None:
        self._list_nodes = list_nodes
        self._racks: dict[str, str] = {}

    def __call__(self, rows: Sequence[Row]) -> list[Row]:
        on_hosts = [row for row in rows if row.place != ANYWHERE and not row.place.startswith("/")]
        if any(row.place not in self._racks for row in on_hosts):
            self._racks.update((node.name, node.rack) for node in self._list_nodes())
        anywhere = {row.key: row for row in rows if row.place == ANYWHERE}
        by_place: dict[tuple[AskKey, str], Row] = {(row.key, row.place): row for row in rows}
        for row in on_hosts:
            rack = self._racks.get(row.place, DEFAULT_RACK)
            by_place.setdefault((row.key, rack), attrs.evolve(row, place=rack, relax=anywhere[row.key].relax))
        return [attrs.evolve(row, rules=NO_RULES, racks_follow=False) for row in by_place.values()]
