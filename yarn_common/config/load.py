"""Finds and loads a configuration."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from yarn_common import documents
from yarn_common.config.model import Config
from yarn_common.config.nm_settings import NodeManagerConfig
from yarn_common.config.rm_settings import ResourceManagerConfig
from yarn_common.config.scheduler_settings import SchedulerConfig


def configured_path() -> Path | None:
    """Where the environment says that the configuration is, if it says."""
    named = os.environ.get("TREADLE_CONF") or os.environ.get("HADOOP_CONF_DIR")
    return Path(named) if named else None


def load(path: Path | None) -> Config:
    """Loads a YAML file or a Hadoop configuration folder. With no path, Treadle's defaults."""
    return from_data(yaml.safe_load(path.read_bytes())) if path else Config()


def from_data(data: Mapping[str, Any]) -> Config:
    """Loads what a treadle.yaml holds."""
    rm = dict(data.get("resourcemanager", {}))
    if "address" in rm:
        rm = {"scheduler-address": rm["address"], "resource-tracker-address": rm["address"], **rm}
    return Config(
        scheduler=documents.structure(data.get("scheduler", {}), SchedulerConfig),
        resourcemanager=documents.structure(rm, ResourceManagerConfig),
        nodemanager=documents.structure(data.get("nodemanager", {}), NodeManagerConfig),
    )
