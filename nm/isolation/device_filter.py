"""Denies character devices to a version 2 cgroup, which takes a BPF program where version 1 takes a list."""

import ctypes
import errno
import os
import platform
import struct
import sys
from collections.abc import Collection
from typing import NamedTuple

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_DEVICE_PROGRAM, _DEVICE_HOOK, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95


class Device(NamedTuple):
    major: int
    minor: int


def attach(cgroup: str, denied: Collection[Device]) -> None:
    """Attaches to a cgroup a program that denies those devices.

    The program lasts as long as the cgroup, and those of the cgroups above it still apply.
    """
    code = _program(denied)
    instructions, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")
    addresses = map(ctypes.addressof, (instructions, licence))
    program = _bpf(_PROG_LOAD, struct.pack("IIQQ", _DEVICE_PROGRAM, len(code) // 8, *addresses))
    try:
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("IIII", folder, program, _DEVICE_HOOK, _ALLOW_MULTI))
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _program(denied: Collection[Device]) -> bytes:
    """Assembles a BPF program that refuses those devices and allows all others.

    Register 1 points at three words: the access with the device's type, its major and its minor.
    """

    def step(operation: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
        return struct.pack("<BBhi", operation, source << 4 | target, offset, value)

    steps = [step(_LOAD_WORD, 2 + word, 1, 4 * word) for word in range(3)] + [step(_AND, 2, value=0xFFFF)]
    for device in denied:
        for word, value in enumerate((_CHARACTER_DEVICE, *device)):
            steps.append(step(_SKIP_UNLESS_EQUAL, 2 + word, offset=4 - word, value=value))
        steps += [step(_SET, value=0), step(_EXIT)]
    return b"".join([*steps, step(_SET, value=1), step(_EXIT)])


def _bpf(command: int, attributes: bytes) -> int:
    if sys.maxsize < 1 << 32 or not (number := _SYSCALLS.get(platform.machine())):
        raise OSError(errno.ENOSYS, f"BPF is not supported on {platform.machine()}")
    words = (ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(len(attributes)))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
