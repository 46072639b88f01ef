"""What goes into the archive of a virtual environment, so that it runs wherever it is unpacked.

A venv is only packages and a link to an interpreter. The system's interpreter is taken to be on every node.
Any other (pyenv's, uv's, conda's) goes along: its program and standard library join the packages under one
prefix, where Python finds them by itself. Editable installs go along as they are now.
"""

import ast
import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator

from am_client.staging.command import VENV_LIBRARIES
from am_client.staging.tar_stream import TarMember, is_within
from yarn_common.errors import InvalidInput

_SYSTEM = "/usr"
_EDITABLE = "treadle-editable"
_INTERPRETER = re.compile(r"(python|pypy|𝜋thon)[0-9.]*t?")
_NOT_STANDARD = re.compile(r"site-packages|dist-packages|test|idlelib|config-.*|EXTERNALLY-MANAGED")
_MODULE = (".py", ".so")
_MAX_SCRIPT = 2**20


def check(path: str) -> None:
    """Raises, with advice, unless `path` is a virtual environment."""
    if os.path.isfile(f"{path}/pyvenv.cfg"):
        return
    if os.path.isdir(f"{path}/conda-meta"):
        raise InvalidInput(f"{path} is a conda environment. Pack it with `conda pack`, and name the archive instead.")
    if not os.path.exists(path):
        raise InvalidInput(f"There is no environment at {path}. Make one with `python3 -m venv`.")
    raise InvalidInput(f"{path} is not a virtual environment: it has no pyvenv.cfg. Name the folder above `bin`.")


def members(path: str) -> list[TarMember]:
    """Returns the members of the archive of the environment at `path`."""
    check(path)
    root = os.path.realpath(path)
    interpreter = os.path.realpath(f"{root}/bin/python")
    sites = glob.glob("lib/*/site-packages", root_dir=root)
    if not os.path.isfile(interpreter) or len(sites) != 1:
        lack = f"its interpreter, {interpreter}, is gone" if len(sites) == 1 else "it is not for one version of Python"
        raise InvalidInput(f"Cannot ship {path}: {lack}. Make the environment again.")
    found = {member.name: member for member in _tree(root, "", lambda name: not _is_replaced(name), root)}
    for member in list(found.values()):
        if member.path and os.path.dirname(member.name) == "bin" and member.size < _MAX_SCRIPT:
            found[member.name] = _script(member, member.path)
    for member in [*_interpreter(root, interpreter, os.path.dirname(sites[0])), *_editables(root, sites[0])]:
        found[member.name] = member
    return list(found.values())


def fingerprint(found: Iterable[TarMember]) -> str:
    """Returns a hash of the members that ignores cached bytecode, which comes and goes with use."""
    digest = hashlib.sha256()
    for member in found:
        if "__pycache__" not in member.name:
            digest.update(ascii(tuple(member)).encode())
    return digest.hexdigest()


def _is_replaced(name: str) -> bool:
    folder, base = os.path.split(name)
    return folder == "bin" and bool(_INTERPRETER.fullmatch(base) or re.fullmatch(r"[Aa]ctivate(\.\w+)?", base))


def _tree(
    path: str, name: str, wanted: Callable[[str], bool], root: str | None = None, above: tuple[str, ...] = ()
) -> Iterator[TarMember]:
    """Yields the wanted members at and beneath `path`. Links are followed, except those that stay within `root`."""
    if os.path.isfile(path):
        yield TarMember.file(name, path)
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        if name:
            yield TarMember.folder(name)
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if not wanted(inner := os.path.join(name, entry.name)):
                continue
            if root and entry.is_symlink() and is_within(target := os.path.realpath(entry), root):
                yield TarMember.link(inner, os.path.relpath(target, os.path.dirname(f"{root}/{inner}")))
            else:
                yield from _tree(entry.path, inner, wanted, root, (*above, real))


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()


def _lines(path: str) -> list[str]:
    return os.fsdecode(_read(path)).removeprefix("\ufeff").splitlines()


def _script(member: TarMember, path: str) -> TarMember:
    """Replaces the interpreter's path, which an installer writes into each script, with a search of PATH."""
    content = _read(path)
    # The second form is for a path that is long or has spaces.
    first_lines = rb"""#!/[^\n]*/bin/(?:python|pypy)[0-9.]*t?(?: -\S+)?\r?\n|#!/bin/sh\n'''exec' [^\n]*\n' '''\n"""
    if match := re.match(first_lines, content):
        return TarMember.text(member.name, b"#!/usr/bin/env python\n" + content[match.end() :])
    return member


def _interpreter(root: str, interpreter: str, library: str) -> Iterator[TarMember]:
    """Yields links to the system's interpreter, or else the interpreter itself with its standard library."""
    settings = {k.strip(): v.strip() for k, _, v in (line.partition("=") for line in _lines(f"{root}/pyvenv.cfg"))}
    if is_within(interpreter, root):  # Made with --copies.
        interpreter = os.path.realpath(f"{settings.get('home')}/{os.path.basename(library)}")
    base = os.path.dirname(os.path.dirname(interpreter))
    for alias in sorted({"python3", os.path.basename(library)}):
        yield TarMember.link(f"bin/{alias}", "python")
    if base == _SYSTEM:
        yield TarMember.link("bin/python", interpreter)
        return
    if settings.get("include-system-site-packages", "").lower() == "true":
        raise InvalidInput(
            f"Cannot ship {root}: it also uses the packages of {base}. Make it without --system-site-packages."
        )
    if not os.path.isfile(f"{base}/{library}/os.py"):
        raise InvalidInput(f"Cannot ship {root}: the standard library of {interpreter} is not in {base}/{library}.")
    yield TarMember.file("bin/python", interpreter)
    yield TarMember.text("pyvenv.cfg", b"include-system-site-packages = false\n")

    def is_standard(name: str) -> bool:
        folder, last = os.path.split(name)
        return not (folder == library and _NOT_STANDARD.fullmatch(last)) and not re.search(r"\.opt-\d\.pyc$", last)

    yield from _tree(f"{base}/{library}", library, is_standard)
    # The interpreters of conda and uv look for their libraries beside them. Others have only libpython.
    is_shared_prefix = base == f"{_SYSTEM}/local"
    for name in sorted(glob.glob("lib/libpython*.so*" if is_shared_prefix else "lib/*.so*", root_dir=base)):
        if os.path.isfile(target := os.path.realpath(f"{base}/{name}")):
            is_alias = os.path.islink(f"{base}/{name}") and os.path.dirname(target) == f"{base}/lib"
            yield TarMember.link(name, os.path.basename(target)) if is_alias else TarMember.file(name, target)
            if name.startswith("lib/libpython"):
                yield TarMember.link(f"{VENV_LIBRARIES}/{os.path.basename(name)}", f"../../{name}")


def _editables(root: str, site: str) -> Iterator[TarMember]:
    """Yields a copy of what each .pth file leads to outside the environment, and the file, pointed at the copy."""
    packages = f"{root}/{site}"
    tops = _editable_installs(packages)
    for name in sorted(glob.glob("*.pth", root_dir=packages)):
        lines, top = _lines(f"{packages}/{name}"), tops.pop(name, None)
        rewritten = list(lines)
        for number, line in enumerate(lines):
            copy = f"{_EDITABLE}/{name.removesuffix('.pth')}-{number}"
            if finder := re.match(r"import (__editable__\w+_finder)\b", line):
                sources = _mapping(f"{packages}/{finder[1]}.py")
            elif not line.strip() or line.startswith(("#", "import ", "import\t")):
                continue
            elif is_within(folder := os.path.realpath(os.path.join(packages, line.rstrip())), root):
                rewritten[number] = os.path.relpath(folder, packages)
                continue
            elif os.path.isdir(folder):
                sources = _importable(folder, top)
            else:
                continue
            rewritten[number] = copy
            for inner, source in sources.items():
                yield from _tree(source, f"{site}/{copy}/{inner}", _is_source)
        if top is not None and any(re.match(r"import\s+_\w*editable", line) for line in rewritten):
            raise InvalidInput(
                f"Cannot ship {root}: {name} belongs to an editable install that builds or redirects at import. "
                "Install that package without -e."
            )
        if rewritten != lines:
            yield TarMember.text(f"{site}/{name}", os.fsencode("\n".join(rewritten) + "\n"))


def _editable_installs(packages: str) -> dict[str, set[str]]:
    """Maps each .pth file of an editable install to the top-level names that the install declares, if any."""
    found: dict[str, set[str]] = {}
    for name in glob.glob("*.dist-info/direct_url.json", root_dir=packages):
        info, top = f"{packages}/{os.path.dirname(name)}", set()
        with contextlib.suppress(OSError):
            top = set(_lines(f"{info}/top_level.txt")) - {""}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads(_read(f"{packages}/{name}"))["dir_info"]["editable"]:
                files = (line.partition(",")[0] for line in _lines(f"{info}/RECORD"))
                found |= {file: top for file in files if file.endswith(".pth")}
    return found


def _mapping(finder: str) -> dict[str, str]:
    """Returns the packages that setuptools' import hook knows, by their path beneath a folder on sys.path."""
    written = re.search(rb"^MAPPING\b[^=\n]*= (\{.*\})\r?$", _read(finder), re.MULTILINE)
    if not written:
        raise InvalidInput(f"Cannot tell where {finder} finds its packages. Install that package without -e.")
    sources = {}
    for module, path in ast.literal_eval(written[1].decode()).items():
        suffix = "" if os.path.isdir(path) else ".py"
        sources[module.replace(".", "/") + suffix] = path + suffix
    return sources


def _importable(folder: str, top: set[str] | None) -> dict[str, str]:
    """Returns the code in a project's folder, without its data, its history or a virtual environment."""

    def has_code(path: str) -> bool:
        return any(file.endswith(_MODULE) for _, _, files in os.walk(path) for file in files)

    def is_wanted(name: str) -> bool:
        module, path = name.partition(".")[0], f"{folder}/{name}"
        if name.endswith(".egg-info"):
            return True
        if not module.isidentifier() or (top and module not in top) or os.path.exists(f"{path}/pyvenv.cfg"):
            return False
        return has_code(path) if os.path.isdir(path) else name.endswith(_MODULE)

    return {name: f"{folder}/{name}" for name in sorted(os.listdir(folder)) if is_wanted(name)}


def _is_source(name: str) -> bool:
    return os.path.basename(name) not in (".git", ".hg", ".venv", ".mypy_cache")
