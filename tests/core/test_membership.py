from functools import cache
from random import Random

from hypothesis import assume, given
from hypothesis import strategies as st

from meshnode.core import limits
from meshnode.core import membership as records
from meshnode.core.membership import Membership
from meshnode.core.wire import decode
from tests.core import model
from tests.core.model import FOUNDER, Admit, Remove
from tests.sim.machine import new_identity
from tests.support.refusals import refused

MACHINES = range(6)
IDENTITIES = [new_identity(Random(number)) for number in range(len(MACHINES) + 1)]
OUTSIDER = len(MACHINES)
GENESIS = records.found(IDENTITIES[FOUNDER], "m0", b"nonce")

machines = st.sampled_from(MACHINES)
roles = st.sampled_from(["full", "full", "limited"])


@st.composite
def histories(draw):
    """Mostly by machines that were admitted at some time, since records by others rarely matter."""
    history = []
    for _ in range(draw(st.integers(3, 14))):
        admissions = [record for record in history if isinstance(record, Admit)]
        author = draw(st.sampled_from([FOUNDER, *(a.newcomer for a in admissions * 2), draw(machines)]))
        other = draw(machines)
        if draw(st.integers(0, 3)):
            history.append(Admit(author, other, draw(roles)))
        else:
            keep = frozenset(a for a in admissions if a.author == other and draw(st.booleans()))
            history.append(Remove(author, other, keep))
    return history


@cache
def signed(record):
    author = IDENTITIES[record.author]
    if isinstance(record, Admit):
        return records.admit(author, GENESIS.id, IDENTITIES[record.newcomer].card(f"m{record.newcomer}"), record.role)
    return records.remove(author, GENESIS.id, IDENTITIES[record.target].key, map(signed, sorted(record.keep)))


def membership(history):
    return Membership([GENESIS, *map(signed, history)])


def roles_in(membership):
    return {int(member.card.name[1:]): member.role for member in membership.members.values()}


def members(history):
    return roles_in(membership(history))


def keeping_all(author, target, history):
    known = [*history, *(kept for record in history if isinstance(record, Remove) for kept in record.keep)]
    return Remove(author, target, frozenset(r for r in known if isinstance(r, Admit) and r.author == target))


@given(histories(), st.data())
def test_it_agrees_with_the_model_on_any_part_of_a_history(history, data):
    heard = [record for record in history if data.draw(st.integers(0, 4))]
    assert members(history) == model.members(history)
    assert members(heard) == model.members(heard)


@given(histories(), st.data())
def test_order_duplication_and_restarts_change_nothing(history, data):
    merged = membership([])
    for record in data.draw(st.permutations(history + history[::2])):
        merged = merged.with_records(merged.worth_keeping([signed(record)]))
    restarted = Membership(records.read_record(record.signed) for record in merged.records.values())
    assert roles_in(merged) == roles_in(restarted) == members(history)
    assert merged.digest == restarted.digest == membership(history).digest


@given(histories(), histories())
def test_removal_is_permanent(history, later):
    removed = set(membership(history).removals)
    assume(removed)
    assert not removed & set(membership(history + later).members)


@given(histories(), st.lists(st.tuples(machines, roles), min_size=1))
def test_records_signed_only_by_a_machine_that_was_never_a_member_change_nothing(history, targets):
    forged = [Admit(OUTSIDER, OUTSIDER, "full")]
    for target, role in targets:
        forged += [Admit(OUTSIDER, target, role), Remove(OUTSIDER, target, frozenset())]
    assert members(history + forged) == members(history)


@given(histories(), st.data())
def test_whatever_an_ex_member_signs_afterwards_adds_nobody(history, data):
    ex_members = [number for number in MACHINES if IDENTITIES[number].key in membership(history).removals]
    assume(ex_members)
    thief = data.draw(st.sampled_from(ex_members))
    accomplice = Admit(thief, OUTSIDER, "full")
    attempts = [accomplice, Remove(thief, thief, frozenset([accomplice])), Admit(OUTSIDER, thief, "full")]
    assert set(members(history + attempts)) <= set(members(history))


@given(histories(), st.data())
def test_a_removal_that_keeps_all_admissions_removes_exactly_one_machine(history, data):
    before = members(history)
    assume("full" in before.values())
    author = data.draw(st.sampled_from(sorted(key for key, role in before.items() if role == "full")))
    target = data.draw(st.sampled_from(sorted(before)))
    del before[target]
    assert members([*history, keeping_all(author, target, history)]) == before


@given(histories(), st.data())
def test_mutual_removal_removes_both(history, data):
    full = sorted(key for key, role in members(history).items() if role == "full")
    assume(len(full) > 1)
    one, other, *_ = data.draw(st.permutations(full))
    after = members([*history, keeping_all(one, other, history), keeping_all(other, one, history)])
    assert set(after) == set(members(history)) - {one, other}


def test_a_limited_member_can_remove_only_itself():
    joined = [Admit(FOUNDER, 1, "limited")]
    assert members([*joined, Admit(1, 2, "full"), Remove(1, FOUNDER, frozenset())]) == {0: "full", 1: "limited"}
    assert members([*joined, Remove(1, 1, frozenset())]) == {0: "full"}


def test_a_limited_member_cannot_fill_the_store_with_records_but_can_still_leave(monkeypatch):
    monkeypatch.setattr(limits, "INERT_RECORDS", 2)
    flood = [signed(Admit(1, number, "full")) for number in MACHINES]
    leaving = signed(Remove(1, 1, frozenset()))
    assert membership([Admit(FOUNDER, 1, "limited")]).worth_keeping([*flood, leaving]) == [*flood[:2], leaving]


def test_a_record_that_needs_an_unknown_feature_is_kept_and_grants_nothing_but_still_removes():
    def needing_more(record):
        body = decode(type_of(record), signed(record).signed.body).model_copy(update={"needs": ["from_the_future"]})
        return records.read_record(IDENTITIES[FOUNDER].sign(body))

    def type_of(record):
        return records._AdmitBody if isinstance(record, Admit) else records._RemoveBody

    future = [needing_more(Admit(FOUNDER, 2, "full")), needing_more(Remove(FOUNDER, 1, frozenset()))]
    merged = membership([Admit(FOUNDER, 1, "full")]).with_records(future)
    assert roles_in(merged) == {FOUNDER: "full"}
    assert all(record.id in merged.records for record in future)


def test_a_record_of_another_mesh_is_dropped():
    elsewhere = records.admit(IDENTITIES[FOUNDER], bytes(32), IDENTITIES[1].card("m1"), "full")
    assert list(membership([]).with_records([elsewhere]).records) == [GENESIS.id]


def test_a_signature_serves_only_its_own_purpose():
    class Relabelled(records._AdmitBody):
        label = "roster"

    body = decode(Relabelled, signed(Admit(FOUNDER, 1, "full")).signed.body)
    with refused("bad_signature"):
        records.read_record(IDENTITIES[FOUNDER].sign(body))
