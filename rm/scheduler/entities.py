"""The things that the scheduler keeps books on."""

import attrs

from rm.scheduler.messages import AppSpec, NodeSpec
from yarn_common.asks import AskKey, Row, Rules
from yarn_common.resources import Resources


@attrs.define(eq=False)
class Node:
    spec: NodeSpec
    unavailable: str = ""
    entries: dict["Entry", None] = attrs.field(factory=dict)


@attrs.define(eq=False)
class App:
    spec: AppSpec
    queue_path: str = "root.default"
    priority: int = 0
    asks: dict[AskKey, Row] = attrs.field(factory=dict)
    entries: dict["Entry", None] = attrs.field(factory=dict)


@attrs.define(eq=False)
class Entry:
    app: App
    key: AskKey
    rules: Rules
    node: Node
    resources: Resources
