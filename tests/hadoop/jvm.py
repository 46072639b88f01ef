"""Fetches Hadoop's jars, and compiles and runs the programs in java/.

To add a program, put its source there and call `Jvm.run` or `Jvm.command` with its class's name.
"""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import attrs

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / ".cache" / "hadoop"
POM = HERE / "pom.xml"
SOURCES = sorted((HERE / "java").glob("*.java"))


class Unavailable(Exception):
    """Something that the tests need is not on this machine."""


@attrs.frozen
class Jvm:
    jars: Path
    classes: Path
    hosts_file: Path

    @classmethod
    def prepare(cls, scratch: Path, *, fetch: bool) -> "Jvm":
        jars = CACHE / f"jars-{_digest([POM])}"
        classes = CACHE / f"classes-{_digest([POM, *SOURCES])}"
        if not (fetch or jars.exists()):
            raise Unavailable("Hadoop's jars have not been fetched. Run tools/test --all.")
        _require("java")
        _build_once(jars, _fetch)
        _build_once(classes, lambda into: _compile(jars, into))
        hosts_file = scratch / "hosts"
        hosts_file.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        return cls(jars, classes, hosts_file)

    def launcher(self, conf_dir: Path | str | None = None) -> list[str]:
        """A command line that lacks only a class and its arguments."""
        class_path = [self.classes, self.jars / "*", *([conf_dir] if conf_dir else [])]
        return [
            _require("java"),
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            # Hadoop looks addresses up in reverse. With this file, no look-up leaves the JVM.
            f"-Djdk.net.hosts.file={self.hosts_file}",
            "-Djava.net.preferIPv4Stack=true",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=" + os.environ.get("HADOOP_TEST_LOG_LEVEL", "warn"),
            "-cp",
            os.pathsep.join(map(str, class_path)),
        ]

    def command(self, main: str, *arguments, conf_dir: Path | str | None = None) -> list[str]:
        return [*self.launcher(conf_dir), main, *map(str, arguments)]

    def run(self, main: str, *arguments, conf_dir: Path | str | None = None, stdin: bytes = b"") -> bytes:
        """Runs a program that must succeed, and returns its standard output."""
        return _run(self.command(main, *arguments, conf_dir=conf_dir), stdin)


def environment() -> dict[str, str]:
    """Ours, less whatever points at a cluster of the developer's own."""
    theirs = ("HADOOP_", "YARN_", "TREADLE_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)}


def _digest(paths: list[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _require(program: str) -> str:
    if not (path := shutil.which(program)):
        raise Unavailable(f"{program} is not installed. The Hadoop tests need a JDK (17 or later) and Maven.")
    return path


def _build_once(folder: Path, build) -> None:
    """A folder that exists is complete. Parallel workers wait for the one that builds it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)


def _fetch(into: Path) -> None:
    maven = [_require("mvn"), "--batch-mode", "--quiet", "--file", POM]
    _run([*maven, "dependency:copy-dependencies", f"-DoutputDirectory={into}"], timeout=280)


def _compile(jars: Path, into: Path) -> None:
    _run(
        [
            _require("javac"),
            "-J-XX:TieredStopAtLevel=1",
            "-proc:none",
            "-cp",
            jars / "*",
            "-d",
            into,
            *SOURCES,
        ]
    )


def _run(command: list, stdin: bytes = b"", timeout: float = 120) -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment(), timeout=timeout)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, f"{command[0]} exited with {done.returncode}:\n{output}"
    return done.stdout
