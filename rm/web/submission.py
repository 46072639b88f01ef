"""Reads the JSON that Hadoop's REST API takes.

Hadoop takes a number or a flag in quotes, and one item where a list is meant, so scripts rely on both.
"""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from yarn_common.base.ids import ApplicationId
from yarn_common.base.resources import HADOOP_NAMES, MEMORY, VCORES
from yarn_common.documents.codec import InvalidDocument, KeyPath
from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.model.launch import FileKind, LaunchContext, LocalFile, Visibility
from yarn_common.security.credentials import Credentials, parse_token
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb

_ACCESS = {"VIEW_APP": pb.APPACCESS_VIEW_APP, "MODIFY_APP": pb.APPACCESS_MODIFY_APP}


class Fields:
    """A JSON object. Used with `with`, it refuses the keys that were not read."""

    def __init__(self, data: object, path: KeyPath = ()) -> None:
        if not isinstance(data, dict):
            raise InvalidDocument(path, "Expected a JSON object.")
        self._data, self._path = data, path
        self._read: set[str] = set()

    @classmethod
    def parse(cls, body: bytes) -> "Fields":
        try:
            return cls(json.loads(body))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"The body is not a JSON object: {error}") from None

    def __enter__(self) -> "Fields":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for key in self._data if kind is None else ():
            if key not in self._read:
                raise self.fault(key[:80], "This key is not known." + did_you_mean(key[:80], self._read))

    def fault(self, key: str, problem: str) -> InvalidDocument:
        return InvalidDocument((*self._path, key), problem)

    def has(self, key: str) -> bool:
        self._read.add(key)
        return self._data.get(key) is not None

    def _value(self, key: str, default: object) -> Any:
        if not self.has(key) and default is None:
            raise self.fault(key, "This is required.")
        return self._data[key] if self.has(key) else default

    def _as_text(self, key: str, value: object) -> str:
        if not isinstance(value, str | int | float) or re.search("[\ud800-\udfff]", str(value)):
            raise self.fault(key, "Expected text.")
        return value if isinstance(value, str) else json.dumps(value)

    def text(self, key: str, default: str | None = None) -> str:
        return self._as_text(key, self._value(key, default))

    def texts(self, key: str) -> list[str]:
        return [self._as_text(key, item) for item in self._items(key)]

    def number(self, key: str, default: int | None = None, *, bits: int = 32) -> int:
        text = self._as_text(key, self._value(key, default)).strip()
        if not re.fullmatch(r"-?[0-9]{1,19}", text) or not -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1):
            raise self.fault(key, f"Expected a whole number of at most {bits} bits, not {text[:80]!r}.")
        return int(text)

    def choice(self, key: str, choices: list[str], default: str | None = None) -> str:
        if (word := self.text(key, default).upper()) not in choices:
            raise self.fault(key, f"Expected one of {', '.join(choices)}.")
        return word

    def flag(self, key: str) -> bool:
        return self.choice(key, ["TRUE", "FALSE"], "FALSE") == "TRUE"

    def data(self, key: str) -> bytes:
        text = self.text(key)
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        except ValueError:
            raise self.fault(key, "Expected base64.") from None

    def part(self, key: str) -> "Fields":
        return Fields(self._value(key, {}), (*self._path, key))

    def parts(self, key: str, item: str = "entry") -> Iterator["Fields"]:
        """The items of `{key: {item: [...]}}`."""
        with self.part(key) as wrapper:
            for index, data in enumerate(wrapper._items(item)):
                with Fields(data, (*wrapper._path, item, index)) as fields:
                    yield fields

    def _items(self, key: str) -> list[object]:
        value = self._value(key, [])
        return value if isinstance(value, list) else [value]


def submission_message(body: Fields) -> pb.ApplicationSubmissionContext:
    """The message that a client would have sent over RPC, so that both go through the same checks."""
    with body, body.part("application-tags") as tags, body.part("am-container-spec") as spec:
        message = pb.ApplicationSubmissionContext(
            application_id=convert.application_id_message(ApplicationId.parse(body.text("application-id"))),
            application_name=body.text("application-name", ""),
            application_type=body.text("application-type", "YARN"),
            application_tags=tags.texts("tag"),
            queue=body.text("queue", "") or None,
            unmanaged_am=body.flag("unmanaged-AM"),
            max_app_attempts=body.number("max-app-attempts", 0),
            keep_containers_across_application_attempts=body.flag("keep-containers-across-application-attempts"),
            attempt_failures_validity_interval=body.number("attempt-failures-validity-interval", -1, bits=64),
            node_label_expression=body.text("app-node-label-expression", "") or None,
            am_container_spec=convert.launch_context_message(_launch_context(spec)),
        )
        for entry in spec.parts("application-acls"):
            access = _ACCESS[entry.choice("key", list(_ACCESS))]
            message.am_container_spec.application_acls.add(access_type=access, acl=entry.text("value"))
        if body.has("priority"):
            message.priority.priority = body.number("priority")
        if body.has("resource"):
            message.resource.CopyFrom(_resource(body.part("resource")))
        if partition := body.text("am-container-node-label-expression", ""):
            message.am_container_resource_request.add(
                resource_name="*", num_containers=1, capability=message.resource, node_label_expression=partition
            )
        if body.text("reservation-id", ""):
            message.reservation_id.SetInParent()
        if body.has("log-aggregation-context"):
            message.log_aggregation_context.SetInParent()
        # The first is about Kerberos. The second is in Hadoop's example, though Hadoop does not read it either.
        body.flag("cancel-tokens-when-complete")
        body.has("am-black-listing-requests")
    return message


def _resource(fields: Fields) -> pb.Resource:
    with fields:
        message = pb.Resource(memory=fields.number("memory", bits=64), virtual_cores=fields.number("vCores", 1))
        for entry in fields.parts("resourceInformations", "resourceInformation"):
            for key in ("maximumAllocation", "minimumAllocation", "resourceType"):
                entry.has(key)  # A client may send back what new-application gave it.
            name, value, units = entry.text("name"), entry.number("value", bits=64), entry.text("units", "")
            if name not in (HADOOP_NAMES[MEMORY], VCORES):
                message.resource_value_map.add(key=name, value=value, units=units)
    return message


def _launch_context(spec: Fields) -> LaunchContext:
    with spec.part("commands") as commands, spec.part("credentials") as given:
        credentials = Credentials(
            {entry.text("key"): parse_token(entry.data("value")) for entry in given.parts("tokens")},
            {entry.text("key"): entry.data("value") for entry in given.parts("secrets")},
        )
        return LaunchContext(
            commands=tuple(commands.texts("command")),
            environment={entry.text("key"): entry.text("value") for entry in spec.parts("environment")},
            files={entry.text("key"): _file(entry.part("value")) for entry in spec.parts("local-resources")},
            service_data={entry.text("key"): entry.data("value") for entry in spec.parts("service-data")},
            credentials=credentials.serialize() if credentials != Credentials() else b"",
        )


def _file(fields: Fields) -> LocalFile:
    with fields:
        return LocalFile(
            fields.text("resource"),
            FileKind[fields.choice("type", list(FileKind.__members__), "FILE")],
            Visibility[fields.choice("visibility", list(Visibility.__members__), "APPLICATION")],
            fields.number("size", 0, bits=64),
            fields.number("timestamp", 0, bits=64),
            fields.text("pattern", ""),
        )
