"""Which settings a running RM can take from a new configuration."""

import attrs

from yarn_common.config.model import Config
from yarn_common.documents import key_of

_FIXED = (
    "hostname",
    "bind_host",
    "address",
    "scheduler_address",
    "resource_tracker_address",
    "admin_address",
    "webapp_address",
    "state_dir",
    "file_store_size",
    "maximum_frame_size",
)
_FIXED_SECTIONS = ("topology", "plugins")


def what_can_change(running: Config, loaded: Config) -> tuple[Config, tuple[str, ...]]:
    """The configuration to go on with, and the settings in which it differs from the loaded one."""
    old, new = running.resourcemanager, loaded.resourcemanager
    kept = {name: getattr(old, name) for name in _FIXED if getattr(old, name) != getattr(new, name)}
    sections = {
        name: getattr(running, name) for name in _FIXED_SECTIONS if getattr(running, name) != getattr(loaded, name)
    }
    config = attrs.evolve(loaded, resourcemanager=attrs.evolve(new, **kept), **sections)
    return config, (*(f"resourcemanager.{key_of(name)}" for name in kept), *sections)
