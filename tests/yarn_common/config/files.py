"""Small configurations on disk."""

from xml.sax.saxutils import escape

from yarn_common.config.load import load
from yarn_common.config.writers.export import to_yaml, write_hadoop_folder

P = "yarn.scheduler.capacity."
ONE_QUEUE = {"root.queues": "a", "root.a.capacity": 100}


def prop(name, value, extra=""):
    """A name that starts with `root.` is a queue's."""
    name = P + name if name.startswith("root.") else name
    return f"<property><name>{name}</name><value>{escape(str(value))}</value>{extra}</property>\n"


def xml(properties, body=""):
    """The first property is on line 2, and each takes one line."""
    lines = "".join(prop(*item) for item in properties.items())
    return f'<configuration xmlns:xi="http://www.w3.org/2001/XInclude">\n{lines}{body}</configuration>\n'


def load_xml(folder, properties, body=""):
    (folder / "c.xml").write_text(xml(properties, body), encoding="utf-8")
    return load(folder / "c.xml")


def load_yaml(folder, text):
    """The text starts on line 2."""
    (folder / "c.yaml").write_text("version: 1\n" + text, encoding="utf-8")
    return load(folder / "c.yaml")


def queue(config, name):
    return next(each for each in config.root.walk() if each.name == name)


def assert_survives_writing(config, folder):
    (folder / "out.yaml").write_text(to_yaml(config), encoding="utf-8")
    assert load(folder / "out.yaml") == config
    write_hadoop_folder(config, folder / "out")
    assert load(folder / "out") == config
