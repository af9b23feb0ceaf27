"""Every kind of node has its traits, and every kind of trigger a place in the stored schedule."""

from typing import get_args

from acpq.rules.triggers import TRIGGERS
from acpq.wire.kinds import NODE_KINDS, NodeKind
from acpq.wire.loops import Schedule


def test_every_node_kind_has_traits():
    assert NODE_KINDS.keys() == set(get_args(NodeKind))


def test_every_trigger_is_stored_in_the_field_that_its_tag_names():
    assert TRIGGERS.keys() == set(Schedule.__struct_fields__) - {"zone", "jitter"}
