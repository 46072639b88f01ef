"""The node's GPUs, and which of them are given out."""

import logging
import os
from collections.abc import Collection, Iterable

from nm.isolation.device_filter import Device
from yarn_common.errors import TreadleError

log = logging.getLogger(__name__)

VARIABLE = "CUDA_VISIBLE_DEVICES"
_CONTROL = "/dev/nvidiactl"


def discover() -> dict[str, Device]:
    """By UUID, in the driver's order. A number would name another GPU once some are denied."""
    if not os.path.exists(_CONTROL):
        return {}
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            major, found = os.major(os.stat(_CONTROL).st_rdev), {}
            for index in range(pynvml.nvmlDeviceGetCount()):
                try:
                    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                    found[pynvml.nvmlDeviceGetUUID(gpu)] = Device(major, pynvml.nvmlDeviceGetMinorNumber(gpu))
                except pynvml.NVMLError as error:
                    log.warning("GPU %d is left out: %s", index, error)
            return found
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        log.warning("%s is there, but the driver lists no GPUs: %s", _CONTROL, error)
        return {}


class Gpus:
    def __init__(self, found: dict[str, Device], configured: int | None, visible: str | None) -> None:
        """`visible` is the NM's own CUDA_VISIBLE_DEVICES, which narrows what it offers."""
        self.devices = found
        self.names = list(found)
        words = [word.strip() for word in (visible or "").split(",") if word.strip()]
        if visible is not None:
            chosen = (name for word in words for at, name in enumerate(found) if _means(word, at, name))
            self.names = list(dict.fromkeys(chosen))
        if configured is not None and configured > len(self.names):
            log.warning(
                "%d GPUs are configured and %d were found, so they are given out by number and none is denied",
                configured,
                len(self.names),
            )
            self.devices = {}
            self.names = words if len(set(words)) >= configured else [str(number) for number in range(configured)]
        self.names = self.names[:configured]
        self._taken: set[str] = set()

    def take(self, count: int) -> list[str] | None:
        """None while they are still held, as by a container that the RM has given up but that has yet to die."""
        if count > len(self.names):
            raise TreadleError(f"It was granted {count} GPUs, and the node has {len(self.names)}.")
        free = [name for name in self.names if name not in self._taken][:count]
        if len(free) < count:
            return None
        self.hold(free)
        return free

    def hold(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def release(self, names: Iterable[str]) -> None:
        self._taken.difference_update(names)

    def all_but(self, names: Collection[str]) -> tuple[Device, ...]:
        return tuple(device for name, device in self.devices.items() if name not in names)


def _means(word: str, index: int, uuid: str) -> bool:
    return word == str(index) or (word.startswith("GPU-") and uuid.startswith(word))
