"""Compiles and runs the programs in java/.

To add a program, put its source there and call `Jvm.run` or `Jvm.command` with its class's name.
"""

import os
import shutil
import socket
import zipfile
from pathlib import Path

import attrs

from tests.hadoop.fetch import CACHE, HERE, Unavailable, build_once, digest, environment, jars_of, require, run

__all__ = ["HERE", "Jvm", "Unavailable", "environment", "jars_of", "run"]

POM = HERE / "pom.xml"
AGENT = "loopback-only.jar"
SOURCES = sorted((HERE / "java").glob("*.java"))


@attrs.frozen
class Jvm:
    jars: Path
    classes: Path
    hosts_file: Path

    @classmethod
    def prepare(cls, scratch: Path, *, fetch: bool) -> "Jvm":
        jars = jars_of(POM, fetch=fetch)
        classes = CACHE / f"classes-{digest([POM, *SOURCES])}"
        require("java")
        build_once(classes, lambda into: _compile(jars, into))
        hosts_file = scratch / "hosts"
        hosts_file.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        return cls(jars, classes, hosts_file)

    @property
    def java(self) -> str:
        return require("java")

    @property
    def options(self) -> list[str]:
        """For any JVM that a test starts: they keep it small, and off the network."""
        return [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            # Most of a short run goes in loading classes, and a good part of that in verifying them.
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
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


def _compile(jars: Path, into: Path) -> None:
    run(
        [
            require("javac"),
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
