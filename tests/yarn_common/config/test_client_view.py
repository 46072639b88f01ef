"""A client's short way through a configuration must end where the loader's does."""

import contextlib
import os
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from yarn_common.config.client_view import PLAIN_KEYS, ClientView, read_client_view
from yarn_common.config.load import load
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.schema import fields_of
from yarn_common.errors import InvalidInput


def some_of(**choices):
    return st.fixed_dictionaries({}, optional={key.replace("_", "-"): each for key, each in choices.items()})


def one(*values):
    return st.sampled_from(values)


hosts = one("rm", "10.0.0.1", "::1", " rm ")
addresses = one("a:1", "b:2", "[::1]:3", " a:1 ", "a", 8032, None)
files = one("secret", "./secret", "~/secret", "/etc/secret", "file:///etc/secret", "", None)
documents = some_of(
    defaults=one("treadle", "hadoop"),
    queues=one({"a": {"capacity": 100}}),
    resourcemanager=some_of(hostname=hosts, address=addresses, scheduler_address=addresses),
    security=some_of(secret_file=files, ca_file=files, require_tls=one(True, "no"), web_hosts=one(["a"], "a,b")),
    ha=some_of(
        enabled=one(True, False),
        rm_ids=one(["x", "y"], "x,y"),
        hostname=one({"x": "h1", "y": "h2"}),
        address=one({"x": "a:1", "y": "a:2"}, {"x": "a"}),
        scheduler_address=one({"y": "s:1"}),
    ),
    properties=one({"yarn.resourcemanager.hostname": "other"}),
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(documents)
def test_it_agrees_with_the_loader(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "view.yaml"
    path.write_text(yaml.safe_dump({"version": 1, **document}))
    with contextlib.suppress(InvalidInput):
        expected = ClientView.of(load(path))
        with contextlib.suppress(InvalidInput):
            assert read_client_view(path) == expected
            return
        pytest.fail("A valid file was refused.")


@pytest.mark.parametrize("hostname", ["h:99", "", "a/b"])
def test_a_hostname_that_is_none_is_refused_as_the_loader_does(tmp_path, hostname):
    path = tmp_path / "treadle.yaml"
    path.write_text(yaml.safe_dump({"version": 1, "resourcemanager": {"hostname": hostname}}))
    with pytest.raises(InvalidInput, match=r"treadle\.yaml.*is not a host"):
        read_client_view(path)


def test_it_knows_the_top_level_keys():
    keys = {field.key for field in fields_of(Config).values()} | {"queues", "root"}
    assert keys - {"defaults"} == PLAIN_KEYS


@pytest.mark.parametrize(
    ("text", "meant"),
    [("securty: {}", "security"), ("security: {ca-fil: a}", "ca-file"), ("resourcemanager: {adress: a}", "address")],
)
def test_a_typo_in_what_a_client_reads_is_located(tmp_path, text, meant):
    (tmp_path / "treadle.yaml").write_text(f"version: 1\n{text}\n")
    with pytest.raises(InvalidInput, match=f"treadle.yaml:2: .*Did you mean '{meant}'"):
        read_client_view(tmp_path)


def test_an_error_in_the_queues_does_not_keep_a_client_from_the_rm(tmp_path):
    (tmp_path / "treadle.yaml").write_text("version: 1\nresourcemanager: {address: 'rm:1'}\nqueues: {a: {capacty: 1}}")
    assert read_client_view(tmp_path).addresses == (("rm", 1),)


def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    os.write(writer, b"version: 1\nproperties: {yarn.resourcemanager.address: 'rm:1'}\n")
    os.close(writer)
    with open(reader):
        assert read_client_view(Path(f"/dev/fd/{reader}")).addresses == (("rm", 1),)
