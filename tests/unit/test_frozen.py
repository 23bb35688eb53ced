from dataclasses import FrozenInstanceError, dataclass, field, fields, replace
from functools import cached_property

import pytest

from kubectl_crdsafe.frozen import frozen


@pytest.fixture(params=[dataclass(frozen=True), frozen], ids=["dataclass", "frozen"])
def classes(request):
    """Fresh ones, so that each test makes the first call. The standard decorator shows what is right."""

    @request.param
    class Base:
        name: str
        secret: str = field(default="", repr=False, compare=False, kw_only=True)

    @request.param
    class Child(Base):
        sizes: tuple = field(default_factory=tuple)

        def __post_init__(self):
            object.__setattr__(self, "name", self.name.lower())

        @cached_property
        def total(self):
            return sum(self.sizes)

    return Base, Child


def test_fields_are_known_before_any_instance(classes):
    assert [each.name for each in fields(classes[1])] == ["name", "secret", "sizes"]


def test_instances_are_made_compared_and_shown(classes):
    base, child = classes
    parent, one = base("a"), child("A", (1, 2), secret="hunter2")

    assert (one.name, one.total, child("b").sizes) == ("a", 3, ())
    assert {one, replace(one, secret="other")} == {one}
    assert one != replace(one, sizes=())
    assert parent != child("a")
    assert repr(one).endswith("Child(name='a', sizes=(1, 2))")
    with pytest.raises(TypeError):
        base("a", "the secret is no positional")


def test_a_field_cannot_be_changed(classes):
    one = classes[1]("a")

    with pytest.raises(FrozenInstanceError):
        one.name = "b"
    with pytest.raises(FrozenInstanceError):
        del one.sizes
