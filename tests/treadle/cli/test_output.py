"""Merged logs, and tables."""

import io
import itertools
import json
import math
import re
import sys
from contextlib import redirect_stdout
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from am_client import LogChunk, RecordIncomplete, TreadleError
from treadle.cli.shared import held_lines
from treadle.cli.shared.listing import print_listing
from treadle.cli.shared.output import WholeLines
from treadle.cli.shared.parsing import Args
from treadle.cli.shared.terminal import Column, print_table, safe, table_lines
from yarn_common.base.ids import ContainerId


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def chunk_of(task, data):
    return LogChunk(ContainerId.parse(f"container_1_0001_01_{task:06d}"), f"t.{task}", "n1", "stdout", data)


def merged(pieces, kind=io.TextIOWrapper):
    with redirect_stdout(kind(io.BytesIO())) as out, WholeLines() as lines:
        for task, data in pieces:
            lines.write(chunk_of(task, data))
    return out.buffer.getvalue()


@given(st.lists(st.tuples(st.integers(0, 2), st.text("x\n", min_size=1, max_size=6))))
def test_lines_stay_whole_however_the_logs_are_cut(pieces):
    pieces = [(task, text.replace("x", str(task)).encode()) for task, text in pieces]
    logs = [b"".join(data for task, data in pieces if task == wanted) for wanted in range(3)]
    assert sorted(merged(pieces).splitlines()) == sorted(line for log in logs for line in log.splitlines())


def test_a_line_too_long_for_memory_stays_whole():
    part = b"a" * 700_000
    assert merged([(0, part), (0, part), (1, b"b\n"), (0, part + b"\n")]) == b"b\n" + part * 3 + b"\n"


@given(st.lists(st.tuples(st.integers(0, 2), st.text("x\n", min_size=1, max_size=6))))
def test_lines_stay_whole_when_they_are_held_on_disk(pieces):
    pieces = [(task, text.replace("x", str(task)).encode()) for task, text in pieces]
    expected = merged(pieces)
    with mock.patch.object(held_lines, "MAX_IN_MEMORY", 2):
        assert merged(pieces) == expected


@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab\r\n", min_size=1, max_size=6), st.booleans())))
def test_progress_loses_no_text_and_mixes_none_on_a_line(steps):
    letters = ["ab", "cd", "ef"]
    sent = ["", "", ""]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as out, WholeLines() as lines:
        for task, text, has_stalled in steps:
            text = text.translate(str.maketrans("ab", letters[task]))
            sent[task] += text
            lines.write(chunk_of(task, text.encode()))
            if has_stalled:
                lines.show_due(math.inf)
    shown = out.buffer.getvalue().decode()
    for own, text in zip(letters, sent, strict=True):
        assert re.findall(f"[{own}]", shown) == re.findall(f"[{own}]", text)
    assert shown.count("\r") == "".join(sent).count("\r")
    assert all(sum(bool(set(own) & set(line)) for own in letters) <= 1 for line in shown.split("\n"))


@pytest.mark.parametrize(("kind", "early"), [(io.TextIOWrapper, b""), (Terminal, b"[t.0 n1] ...")])
def test_a_slow_line_is_shown_early_only_on_a_terminal(kind, early):
    with redirect_stdout(kind(io.BytesIO())) as out, WholeLines() as lines:
        lines.write(chunk_of(0, b"..."))
        lines.show_due(math.inf)
        assert out.buffer.getvalue() == early


def test_a_redrawn_line_on_a_terminal_says_whose_it_is_each_time():
    assert merged([(0, b"1%\r2%\r"), (0, b"3%\r\n")], Terminal) == b"[t.0 n1] 1%\r[t.0 n1] 2%\r[t.0 n1] 3%\r\n"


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


@pytest.mark.parametrize("room", [None, 60])
def test_an_endless_table_begins_at_once_and_cuts_no_later_cell(room):
    columns = [Column("N", lambda n: n), Column("LATE", lambda n: (n > 9000 and "yes") or None, optional=True)]
    lines = itertools.islice(table_lines(columns, itertools.count(), room), 10_002)
    assert [line.split() for line in lines] == [
        ["N", "LATE"],
        *([str(n), "yes" if n > 9000 else "-"] for n in range(10_001)),
    ]


@pytest.mark.parametrize(("error", "is_json"), [(RecordIncomplete, True), (TreadleError, False)])
def test_a_list_in_json_is_closed_after_a_gap_and_left_open_when_cut_short(error, is_json, capsys):
    def records():
        yield from (1, 2)
        raise error("The rest is missing.")

    with pytest.raises(error):
        print_listing(Args(json=True), [], records(), "")
    out = capsys.readouterr().out
    assert json.loads(out if is_json else out + "]") == [1, 2]


@given(st.text(st.characters()))
def test_safe_text_is_one_line_with_no_control_character(text):
    assert len(safe(text).splitlines()) <= 1
    assert not any(ord(char) < 32 or 127 <= ord(char) < 160 for char in safe(text))
