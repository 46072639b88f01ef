"""Merged logs, and tables."""

import io
import sys
from contextlib import redirect_stdout

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from am_client import LogChunk
from treadle.cli.shared.output import WholeLines
from treadle.cli.shared.terminal import Column, print_table, safe
from yarn_common.base.ids import ContainerId


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def merged(pieces, kind=io.TextIOWrapper):
    with redirect_stdout(kind(io.BytesIO())) as out, WholeLines() as lines:
        for task, data in pieces:
            container = ContainerId.parse(f"container_1_0001_01_{task:06d}")
            lines.write(LogChunk(container, f"t.{task}", "n1", "stdout", data))
    return out.buffer.getvalue()


@given(st.lists(st.tuples(st.integers(0, 2), st.text("x\n", min_size=1, max_size=6))))
def test_lines_stay_whole_however_the_logs_are_cut(pieces):
    pieces = [(task, text.replace("x", str(task)).encode()) for task, text in pieces]
    logs = [b"".join(data for task, data in pieces if task == wanted) for wanted in range(3)]
    assert sorted(merged(pieces).splitlines()) == sorted(line for log in logs for line in log.splitlines())


def test_a_line_too_long_for_memory_stays_whole():
    part = b"a" * 700_000
    assert merged([(0, part), (0, part), (1, b"b\n"), (0, part + b"\n")]) == b"b\n" + part * 3 + b"\n"


def test_one_log_in_a_pipe_is_unchanged():
    assert merged([(0, b"a\r\n\xff"), (0, b"b")]) == b"a\r\n\xffb"


def test_lines_on_a_terminal_say_whose_they_are():
    out = merged([(0, b"a"), (1, b"b\n\nc"), (0, b"a\n")], Terminal)
    assert out == b"[t.1 n1] b\n[t.1 n1] \n[t.0 n1] aa\n[t.1 n1] c\n"


COLUMNS = [
    Column("ID", lambda row: "application_1700000000000_0001"),
    Column("NAME", lambda row: row, free_text=True),
    Column("SPARE", lambda row: "x" * 20, 1),
    Column("STATE", lambda row: "RUNNING"),
]


def table(names, kind):
    with redirect_stdout(kind(io.BytesIO(), encoding="utf-8", write_through=True)):
        print_table(COLUMNS, names)
        return sys.stdout.buffer.getvalue().decode()


@pytest.mark.parametrize("width", [50, 60, 80, 200])
def test_a_table_fits_the_window_and_keeps_what_matters(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")
    lines = Text.from_ansi(table(["long " * 100, "日本語" * 50, "[red]:smile:"], Terminal)).plain.splitlines()
    assert len(lines) == 4
    assert max(map(cell_len, lines)) <= width
    assert all(line.startswith("application_1700000000000_0001") for line in lines[1:])
    assert all(line.endswith("RUNNING") for line in lines[1:])
    assert ("SPARE" in lines[0]) == (width >= 80)
    assert "[red]:s" in lines[3]


def test_a_table_in_a_pipe_is_plain_and_complete():
    text = table(["n" * 300, "\x1b]0;title\x07\n"], io.TextIOWrapper)
    assert [line.split()[1] for line in text.splitlines()] == ["NAME", "n" * 300, r"\x1b]0;title\x07\n"]


@given(st.text(st.characters()))
def test_safe_text_is_one_line_with_no_control_character(text):
    assert len(safe(text).splitlines()) <= 1
    assert not any(ord(char) < 32 or 127 <= ord(char) < 160 for char in safe(text))
