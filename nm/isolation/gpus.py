"""The node's GPUs, and which of them are assigned to containers."""

import logging
import os
from collections.abc import Collection, Iterable

from nm.isolation.device_filter import Device
from yarn_common.errors import TreadleError

log = logging.getLogger(__name__)

VARIABLE = "CUDA_VISIBLE_DEVICES"
_CONTROL = "/dev/nvidiactl"


def discover() -> dict[str, Device]:
    """Returns the machine's GPUs by UUID, in the driver's order. An index would name another once some are denied."""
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
    """Assigns the node's GPUs to containers, each to one at a time."""

    def __init__(self, found: dict[str, Device], configured: int | None, visible: str | None) -> None:
        """Chooses which of the GPUs found to offer. `visible`, the NM's own CUDA_VISIBLE_DEVICES, narrows them."""
        self.devices = found
        self.names = list(found)
        words = [word.strip() for word in (visible or "").split(",") if word.strip()]
        if visible is not None:
            chosen = (name for word in words for at, name in enumerate(found) if _names_gpu(word, at, name))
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
        """Assigns so many GPUs and returns their names, or None while too few are free.

        They may still be held by a container that the RM has given up but that has yet to die.
        """
        if count > len(self.names):
            raise TreadleError(f"It was granted {count} GPUs, and the node has {len(self.names)}.")
        free = [name for name in self.names if name not in self._taken][:count]
        if len(free) < count:
            return None
        self.hold(free)
        return free

    def hold(self, names: Iterable[str]) -> None:
        """Marks those GPUs as assigned."""
        self._taken.update(names)

    def release(self, names: Iterable[str]) -> None:
        self._taken.difference_update(names)

    def all_but(self, names: Collection[str]) -> tuple[Device, ...]:
        """Returns the devices of the other GPUs, which a container with these ones is denied."""
        return tuple(device for name, device in self.devices.items() if name not in names)


def _names_gpu(word: str, index: int, uuid: str) -> bool:
    """Whether a word of CUDA_VISIBLE_DEVICES is that GPU's index, or the start of its UUID."""
    return word == str(index) or (word.startswith("GPU-") and uuid.startswith(word))
