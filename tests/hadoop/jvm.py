"""Fetches Hadoop's jars, and compiles and runs the programs in java/.

To add a program, put its source there and call `Jvm.run` or `Jvm.command` with its class's name.
"""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import attrs

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / ".cache" / "hadoop"
POM = HERE / "pom.xml"
AGENT = "loopback-only.jar"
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
        jars = jars_of(POM, fetch=fetch)
        classes = CACHE / f"classes-{_digest([POM, *SOURCES])}"
        _require("java")
        build_once(classes, lambda into: _compile(jars, into))
        hosts_file = scratch / "hosts"
        hosts_file.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        return cls(jars, classes, hosts_file)

    @property
    def java(self) -> str:
        return _require("java")

    @property
    def options(self) -> list[str]:
        """For any JVM that a test starts: they keep it small, and off the network."""
        return [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            f"-javaagent:{self.classes / AGENT}",
            # Hadoop looks addresses up in reverse. With this file, no look-up leaves the JVM.
            f"-Djdk.net.hosts.file={self.hosts_file}",
            "-Djava.net.preferIPv4Stack=true",
        ]

    def launcher(self, conf_dir: Path | str | None = None) -> list[str]:
        """A command line that lacks only a class and its arguments."""
        class_path = [self.classes, self.jars / "*", *([conf_dir] if conf_dir else [])]
        return [
            self.java,
            "-Xmx512m",
            *self.options,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=" + os.environ.get("HADOOP_TEST_LOG_LEVEL", "warn"),
            "-cp",
            os.pathsep.join(map(str, class_path)),
        ]

    def command(self, main: str, *arguments, conf_dir: Path | str | None = None) -> list[str]:
        return [*self.launcher(conf_dir), main, *map(str, arguments)]

    def run(self, main: str, *arguments, conf_dir: Path | str | None = None, stdin: bytes = b"", env=None) -> bytes:
        """Runs a program that must succeed, and returns its standard output."""
        return run(self.command(main, *arguments, conf_dir=conf_dir), stdin, env=env)


def jars_of(pom: Path, *, fetch: bool) -> Path:
    """A folder with the pom's dependencies."""
    jars = CACHE / f"jars-{_digest([pom])}"
    if not (fetch or jars.exists()):
        raise Unavailable("Hadoop's jars have not been fetched. Run tools/test --all.")
    build_once(jars, lambda into: _fetch(pom, into))
    return jars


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


def build_once(folder: Path, build) -> None:
    """A folder that exists is complete. Parallel workers wait for the one that builds it."""
    if folder.exists():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)


def _fetch(pom: Path, into: Path) -> None:
    maven = [_require("mvn"), "--batch-mode", "--quiet", "--file", pom]
    run([*maven, "dependency:copy-dependencies", f"-DoutputDirectory={into}"], timeout=280)


def _compile(jars: Path, into: Path) -> None:
    run(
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
    [asm] = jars.glob("asm-*.jar")
    shutil.copy(asm, into / "asm.jar")
    with zipfile.ZipFile(into / AGENT, "w") as agent:
        manifest = "Premain-Class: LoopbackOnly\nCan-Retransform-Classes: true\nClass-Path: asm.jar\n"
        agent.writestr("META-INF/MANIFEST.MF", manifest)
        for compiled in into.glob("LoopbackOnly*.class"):
            agent.write(compiled, compiled.name)


def run(command: list, stdin: bytes = b"", timeout: float = 120, env: dict[str, str] | None = None) -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment() | (env or {}), timeout=timeout)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, f"{command[0]} exited with {done.returncode}:\n{output}"
    return done.stdout
