"""Where a configuration is, and the files that it names."""

import os
import re
from pathlib import Path

from yarn_common.errors import InvalidInput

YAML_NAME = "treadle.yaml"


def configured_path() -> Path | None:
    """Where the environment says that the configuration is, if it says."""
    named = os.environ.get("TREADLE_CONF") or os.environ.get("HADOOP_CONF_DIR")
    return Path(named) if named else None


def yaml_file_at(path: Path) -> Path | None:
    """The YAML file that a file's or a folder's name stands for, unless it stands for Hadoop's files."""
    if os.path.isdir(path):
        return path / YAML_NAME if os.path.lexists(path / YAML_NAME) else None
    return None if ".xml" in map(str.lower, path.suffixes) else path


def located(path: str, folder: Path | None) -> str:
    if not path.strip() or "\0" in path:
        raise InvalidInput(f"Expected the name of a file or a folder, not {path[:78]!r}.")
    path = re.sub(r"^file:(//)?(?=/)", "", path)
    if folder is None or path.startswith(("~", "/")):
        return path
    return os.path.join(folder, path.removeprefix("./"))
