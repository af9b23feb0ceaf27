"""The stored format is pinned, so that renaming a class or a field in Python cannot change it."""

import pkgutil
from importlib import import_module

from msgspec import Struct

import acpq.wire
from tests.compatibility import stored_types


def test_the_stored_tags_fields_and_defaults_are_those_listed():
    """After adding a field or a type, run `python -m tests.compatibility.stored_types`."""
    assert stored_types.current() == stored_types.LISTING.read_text().splitlines()


def test_every_wire_type_is_listed():
    listed = set(stored_types.named_structs())
    for module in pkgutil.walk_packages(acpq.wire.__path__, "acpq.wire."):
        for kind in vars(import_module(module.name)).values():
            if isinstance(kind, type) and issubclass(kind, Struct) and not kind.__subclasses__():
                assert kind in listed, f"no root in stored_types.py leads to {kind.__name__}"
