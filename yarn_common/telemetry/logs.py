"""The daemons' logs, as text or as JSON, and the audit lines among them."""

import json
import logging
import re
import sys
from datetime import datetime

from yarn_common.config.settings.monitoring import LogFormat, MonitoringConfig

_MAX_DETAIL = 1000
_PLAIN = re.compile(r"[\w./:@+,-]+", re.ASCII)
# What a terminal would act on, or a log shipper take for the end of a line.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_audit = logging.getLogger("treadle.audit")
_handler = logging.StreamHandler()


def audit(user: str, action: str, subject: object = None, **details: object) -> None:
    """Logs who changed what. Details that are None or empty are left out, and none may be a secret."""
    fields = {"user": user, "action": action, "subject": subject, **details}
    kept = {
        key.rstrip("_").replace("_", "-"): _detail(value)
        for key, value in fields.items()
        if value is not None and value != ""
    }
    pairs = (
        f"{key}={value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value)}"
        for key, value in kept.items()
    )
    _audit.info("%s", " ".join(pairs), extra={"audit": kept})


def _detail(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list) or type(value) is tuple:  # An id is a named tuple, with a spelling of its own.
        value = ",".join(map(str, value))
    return value if isinstance(value, int | float) else str(value)[:_MAX_DETAIL]


def start(settings: MonitoringConfig) -> None:
    """Makes this process log to standard error."""
    _handler.setStream(sys.stderr)
    logging.getLogger().addHandler(_handler)
    configure(settings)


def configure(settings: MonitoringConfig) -> None:
    """Applies the level and the format of the log, unless this process has not called `start` and so has its own."""
    root = logging.getLogger()
    if _handler in root.handlers:
        _handler.setFormatter(JsonFormat() if settings.log_format is LogFormat.JSON else TextFormat())
        root.setLevel(settings.log_level.upper())
        _audit.setLevel(logging.INFO)
        for library in ("twisted", "kazoo"):
            logging.getLogger(library).setLevel(max(root.level, logging.WARNING))


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")


def _level(record: logging.LogRecord) -> str:
    return "AUDIT" if record.name == _audit.name else record.levelname


class TextFormat(logging.Formatter):
    """Formats a record as text. A message's further lines are indented, so that none can pass for another message."""

    def format(self, record: logging.LogRecord) -> str:
        lines = super().format(record).rstrip("\n").split("\n")
        text = "\n    ".join(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines)
        return f"{_time(record)} {_level(record)} {text}"


class JsonFormat(logging.Formatter):
    """Formats a record as one line of JSON, in which the details of an audit line are fields."""

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": _level(record).lower(), "source": record.name}
        line["message"] = record.getMessage()
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps({**getattr(record, "audit", {}), **line})
