import importlib
import inspect
import pickle
import pkgutil
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

import am_client
import nm
import yarn_common
from yarn_common import late


def declare(frozen):
    @frozen
    class Base:
        size: int = attrs.field(converter=int)

        @size.validator
        def _check(self, _, size):
            if size < 0:
                raise ValueError("negative")

    @frozen(kw_only=True)
    class Record(Base):
        secret: str = attrs.field(default="x", repr=False, eq=False)
        tags: tuple = attrs.Factory(tuple)

    return Record


def refusal(act):
    with pytest.raises((ValueError, TypeError, AttributeError)) as caught:
        act()
    return caught.type, str(caught.value)


def unpickled(cls):
    record = cls.__new__(cls)
    vars(record).update(size=1, secret="x", tags=())
    return record


def matched(cls):
    match cls(3):
        case cls(size):
            return size


USES = {
    "repr": lambda cls: repr(cls("1", tags=("a",))),
    "eq": lambda cls: (cls(1) == cls(1, secret="y"), cls(1) != cls(2), len({cls(1), cls(1), cls(2)})),
    "fields": lambda cls: [(each.name, each.kw_only, each.eq, each.repr) for each in attrs.fields(cls)],
    "signature": lambda cls: str(inspect.signature(cls.__init__)),
    "evolve": lambda cls: attrs.asdict(attrs.evolve(cls(1), size="2")),
    "validator": lambda cls: refusal(lambda: cls(-1)),
    "keywords": lambda cls: refusal(lambda: cls(1, "y")),
    "frozen": lambda cls: refusal(lambda: setattr(unpickled(cls), "size", 2)),
    "unpickled": lambda cls: (repr(unpickled(cls)), unpickled(cls) == unpickled(cls)),
    "match": matched,
}


@pytest.mark.parametrize("use", USES)
def test_whatever_is_done_first_gives_what_attrs_gives(use):
    assert USES[use](declare(late.frozen)) == USES[use](declare(_eager))


def _eager(cls=None, **options):
    return attrs.frozen(cls, slots=False, **options)


def test_threads_may_come_at_once():
    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            assert len(set(pool.map(declare(late.frozen), [1] * 8))) == 1


def test_a_record_can_be_pickled():
    job = am_client.Job(tasks={"a": am_client.Task(command="true")})
    assert pickle.loads(pickle.dumps(job)) == job


def test_every_declaration_is_sound():
    """attrs would refuse a bad one on import. Here that would be left to the record's first user."""
    found = (
        each for top in (am_client, nm, yarn_common) for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")
    )
    things = [thing for each in found for thing in vars(importlib.import_module(each.name)).values()]
    assert (
        len({attrs.fields(thing) and thing for thing in things if isinstance(thing, type) and attrs.has(thing)}) > 100
    )
