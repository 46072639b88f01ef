"""`treadle sim --trace`, on small files of each format and on the published ones."""

import gzip
import json
import os
import re
from pathlib import Path

import pytest

from treadle.cli import main

PUBLISHED = Path(__file__).parents[4] / "shared" / "traces"
published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="../shared/traces is absent")

SWF = """\
; Installation: Université
; MaxProcs: 4
1  0 -1 100 3 -1 -1  3 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 -1  50 4 -1 -1 -1  60 -1 1 2 1 -1  2 -1 -1 -1
3 20 -1 900 1 -1 -1  1  30 -1 0 2 1 -1 -1 -1 -1 -1
4 30 -1   0 1 -1 -1  1  30 -1 5 2 1 -1 -1 -1 -1 -1
"""
SWIM = "job0\t5\t5\t300000000\t1000\t10\tin1\t\t\njob1\t9\t4\t0\t0\t0\tin2\t\t\n"
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p0,1500,1024,1,460,T4|P100,LS,Running,0,100,0
p1,1000,1024,1,1000,T4,BE,Pending,10,50,
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\na,4000,8192,1,T4\nb,4000,8192,1,V100\n"
LOAD = [
    {"format": "treadle-load", "version": 1},
    {"event": "node", "time": 1, "name": "n1", "resources": {"memory": 2048, "vcores": 2}},
    {"event": "submit", "time": 1, "app": "a", "queue": "root.gone", "user": "u", "am": {"memory": 512, "vcores": 1}},
    {"event": "grant", "time": 1, "app": "a", "key": "am", "container": "c1", "asked": 1},
    {"event": "ask", "time": 3, "app": "a", "key": "0", "resources": {"memory": 1024, "vcores": 1}},
    *({"event": "grant", "time": 3, "app": "a", "key": "0", "container": name, "asked": 3} for name in ("c2", "c3")),
    *({"event": "end", "time": 8, "container": name, "ran": 5} for name in ("c2", "c3")),
    {"event": "finish", "time": 8, "app": "a"},
]


@pytest.fixture
def sim(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("openb_node_list.csv").write_text(NODES)

    def run(content, *flags, status=0):
        trace = content if isinstance(content, Path) else Path("trace")
        if not isinstance(content, Path):
            trace.write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["sim", "--trace", str(trace), *flags])
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else json.loads(out) if "--json" in flags else out

    return run


def test_an_swf_log_is_gangs_with_their_estimates_as_limits(sim):
    found = sim(SWF, "--json", "--set", "queues.default.backfill=true,false")
    assert (found["nodes"], found["jobs"], found["skipped"], found["mean-wait"], found["span"]) == (4, 3, 1, 30, 150)
    assert [(each["name"], each["mean-wait"]) for each in found["others"]] == [("backfill=false", round(220 / 3, 4))]


def test_its_queues_are_used_where_the_configuration_has_them(sim):
    Path("two.yaml").write_text("version: 1\nqueues: {default: {}, q2: {}}\n")
    Path("one.yaml").write_text("version: 1\n")
    table = sim(SWF, "--conf", "one.yaml", "--conf", "two.yaml")
    assert re.search(r"one.yaml +two.yaml\n", table) and re.search(r"root.q2: jobs finished +0 +1\n", table)


def test_swim_jobs_have_maps_that_find_their_input_and_then_reduces(sim):
    found = sim(SWIM, "--json", "--nodes", "50")
    assert (found["jobs"], found["locality"]["node"]) == (2, 1)
    assert found["span"] == pytest.approx(2 + 1e8 / 2**23 + 2, abs=0.01)


def test_a_swim_file_may_have_quotes_exponents_and_spaces_in_its_names(sim):
    saved = SWIM.replace("job0", '"job 0"').replace("300000000", "3E+08").replace("\t1000", '\t"1000"')
    with_points = re.sub(r"(?<=\t)([0-9]+)", r"\1.0", SWIM)
    assert sim(saved, "--json") == sim(with_points, "--json") == sim(SWIM, "--json")


def test_pods_take_whole_cards_of_the_models_that_they_name(sim):
    found = sim(PODS, "--json")
    assert (found["mean-wait"], found["span"]) == (45, 140)
    assert found["peak-utilization"] == {"memory": 0.0625, "vcores": 0.25, "gpu": 0.5}
    assert sim(PODS, "--json", "--nodes", "4")["mean-wait"] == 0
    assert sim(PODS, "--json", "--scale-arrivals", "0")["mean-wait"] == 50


def test_a_recorded_load_keeps_its_ams_and_the_times_of_their_asks(sim):
    found = sim("".join(json.dumps(line) + "\n" for line in LOAD), "--json")
    assert (found["span"], found["mean-wait"], list(found["queues"])) == (12, 0, ["root.default"])


SAVED = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR, and blank lines": lambda text: ("\n" + text + " \n\n").replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark, gzipped": lambda text: gzip.compress(text.encode("utf-16-be")),
    "Latin-1, with no last newline": lambda text: text.rstrip().encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "a spreadsheet's": lambda text: (text.replace(",", ";") + ";;;\n" * ("," in text)).encode(),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("text", [SWF, SWIM, PODS], ids=["swf", "swim", "pods"])
def test_however_it_was_saved_it_gives_the_same(sim, text, way):
    assert sim(SAVED[way](text), "--json") == sim(text, "--json")


def test_a_trace_from_a_pipe_is_read_from_its_start(sim):
    reader, writer = os.pipe()
    os.write(writer, SWF.encode())
    os.close(writer)
    try:
        assert sim(Path(f"/dev/fd/{reader}"), "--json") == sim(SWF, "--json")
    finally:
        os.close(reader)


def test_a_recorded_load_may_be_gzipped_but_must_be_unicode(sim):
    text = "".join(json.dumps(line) + "\n" for line in LOAD)
    assert sim(gzip.compress(text.encode()), "--json") == sim(text, "--json")
    assert "trace:3: This is not UTF-8 text" in sim(text.replace('"u"', '"é"').encode("latin-1"), status=1)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "is not a trace"),
        (b"\0\xff" * 50, [], "is not a trace"),
        ("x" * 70000, [], "trace:1: This line is too long"),
        ("; MaxProcs: 4\n", [], "holds no job"),
        ("; MaxProcs: 4000000000\n", [], "at most 1,000,000"),
        (SWF + "5 40 1\n", [], "trace:7: A job in this format has 18 numbers"),
        (SWF.replace("900", "nan"), [], "trace:5: Field 4, the run time, must be a number"),
        (SWIM + "job2\t9\t0\t" + "9" * 17 + "\t0\t0\n", [], "trace:3: This job would have"),
        (PODS.replace("deletion", "end"), [], "no column deletion_time"),
        (PODS.replace("T4|", "T4) or (|"), [], "trace:2:"),
        (PODS.replace(",", ";").replace("1024", "1.024"), [], "trace:2: memory_mib is 1.024, which may mean thousands"),
        (PODS + "Total,2500,2048,2,1460,,,,10,150,0\n", [], "trace:4: The row 'Total' looks like the sums"),
        (SWIM + "Total\t14\t9\t300000000\t1000\t10\n", [], "trace:3: The row 'Total' looks like the sums"),
        (PODS, ["--node-list", os.devnull], "lists no node"),
        (PODS, ["--node-list", "absent"], "Cannot read absent"),
        (gzip.compress(SWF.encode())[:-20], [], "Cannot read"),
        (SWF, ["--node-list", "openb_node_list.csv"], "is for Alibaba's"),
        (SWF, ["--set", "scheduler.node-locality-dlay=1"], "Did you mean"),
        (SWF, ["--set", "scheduler.node-locality-delay=" + ",".join(map(str, range(13)))], "At most 12"),
        (SWF, ["--report", "absent/r.html"], "folder that exists"),
    ],
    ids=range(20),
)
def test_bad_input_is_named(sim, content, flags, message):
    assert message in sim(content, *flags, status=1)


def test_the_report_stands_alone_and_names_stay_text(sim):
    Path("<b>$x^$.yaml").write_text("version: 1\n")
    flags = "--conf", "<b>$x^$.yaml", "--set", "scheduler.early-updates=true,false", "--conf", "openb_node_list.yaml"
    Path(flags[-1]).write_text("version: 1\n")
    sim(SWIM, *flags, "--nodes", "5", "--report", "r.html")
    page = Path("r.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;$x^$.yaml early-updates=false" in page
    assert "http" not in re.sub(r"base64,[^\"]*", "", page)
    titles = re.findall(r'<img alt="([^"]*)" src="data:image/svg', page)
    assert [title.split()[0] for title in titles] == [
        "Mean",
        "Mean",
        "Jobs",
        "Containers",
        "Allocated:",
        "Allocated:",
        "Locality,",
        "Work",
    ]


@published
@pytest.mark.timeout(600)
def test_the_kth_log_waits_as_published_for_easy(sim):
    found = sim(PUBLISHED / "KTH-SP2-1996.swf", "--json")
    assert (found["jobs"], found["unfinished"]) == (28481, {})
    assert found["mean-wait"] / 60 == pytest.approx(114.2, rel=0.01)


@published
@pytest.mark.parametrize("pattern", ["KTH*", "FB-2009*", "FB-2010*", "openb_pod*"])
def test_each_published_trace_replays_the_same_twice(sim, pattern):
    (path,) = PUBLISHED.glob(pattern)
    first = sim(path, "--json", "--jobs", "12" if "FB" in pattern else "150")
    assert first["jobs"] >= 12 and first == sim(path, "--json", "--jobs", "12" if "FB" in pattern else "150")
