"""The samples, the manual, and files from real sites."""

import re
from pathlib import Path

import pytest

from tests.yarn_common.config.files import assert_survives_writing
from tools import settings_reference
from yarn_common.config.load import load
from yarn_common.config.writers.summary import summary
from yarn_common.errors import InvalidInput

ROOT = Path(__file__).parents[3]
SITES = ROOT.parent / "shared" / "configs"
REJECTED = {"07": "not a policy for a parent", "19": "add up to 99%", "22": "no queues", "27": "ordering-policy"}
SHARES = {
    "02": ("root.cwpoc.cwpoc-mlmodels.cwpoc-mlmodels-small", 0.00005, 1),
    "06": ("root.dev", None, None),
    "09": ("root.data_high.kris_M", 0.4, 0.8),
    "10": ("root.default", 0.1, 1),
    "12": ("root.fruit.oranges", 0.1, 0.3),
    "25": ("root.analytics.data_engineering", 0.3, 0.76),
    "26": ("root.production.prod01.prodteam01.prodteam001", 0.54, 0.9),
}


def test_both_samples_mean_the_same():
    from_yaml, from_xml = load(ROOT / "conf/treadle.yaml"), load(ROOT / "conf/hadoop")
    assert from_yaml == from_xml
    assert from_yaml.warnings == from_xml.warnings == ()
    shares = {path: each["absolute-capacity"] for path, each in summary(from_xml)["queues"].items()}
    assert shares == {"root": 1, "root.prod": 0.7, "root.dev": 0.3}


def test_the_samples_commented_settings_load(tmp_path):
    text, count = re.subn(r"(?m)^( +)# ([a-z-]+: )", r"\1\2", (ROOT / "conf/treadle.yaml").read_text())
    (tmp_path / "treadle.yaml").write_text(text)
    assert count == 5
    assert load(tmp_path).nodemanager.resources == {"gpu": 2}


@pytest.mark.parametrize("page", ["operators/configuration.md", "operators/queues.md"])
def test_the_manuals_example_loads(tmp_path, page):
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    (tmp_path / "treadle.yaml").write_text(example)
    assert load(tmp_path).warnings == ()
    assert_survives_writing(load(tmp_path), tmp_path)


def test_the_reference_is_current():
    page = settings_reference.PAGE.read_text("utf-8")
    assert page == settings_reference.render(), "Run .venv/bin/python -m tools.settings_reference"


@pytest.mark.skipif(not SITES.is_dir(), reason="../shared/configs is absent")
@pytest.mark.parametrize("path", sorted(SITES.glob("*.xml")), ids=lambda path: path.stem)
def test_real_sites(tmp_path, path):
    number = path.name[:2]
    if number in REJECTED:
        with pytest.raises(InvalidInput, match=f"{path.name}.*{REJECTED[number]}"):
            load(path)
        return
    config = load(path)
    name, *expected = SHARES.get(number, ("root", 1, 1))
    shares = summary(config)["queues"][name]
    assert [shares["absolute-capacity"], shares["absolute-maximum-capacity"]] == expected
    assert_survives_writing(config, tmp_path)
