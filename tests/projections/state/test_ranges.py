import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.projections.state.ranges import Ranges

INDEXES = st.lists(st.integers(0, 23), unique=True, max_size=12)
STEPS = st.tuples(st.sampled_from(["set", "increment", "resize"]), INDEXES, st.integers(0, 2), st.integers(0, 24))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 24), st.lists(STEPS, max_size=12))
def test_it_behaves_as_a_list_and_has_one_form_for_each(length, steps):
    ranges, plain = Ranges.of(0, length), [0] * length
    for action, chosen, value, size in steps:
        indexes = [index for index in (sorted(chosen) if size % 2 else chosen) if index < len(plain)]
        if action == "resize":
            ranges = ranges.resize(size, value)
            plain = (plain + [value] * size)[:size]
        elif action == "set":
            ranges = ranges.set(indexes, value)
            plain = [value if index in indexes else old for index, old in enumerate(plain)]
        else:
            plain = [old + (index in indexes) for index, old in enumerate(plain)]
            ranges, found = ranges.increment(indexes)
            assert found == [plain[index] for index in indexes]
        assert [ranges[index] for index in range(len(ranges))] == plain
        assert ranges.ends == [end for end in range(1, len(plain) + 1) if plain[end - 1 : end] != plain[end : end + 1]]
        assert (value in ranges, ranges.total()) == (value in plain, sum(plain))
        first, last = size // 3, size
        found = [index for each in ranges.where(value, first, last) for index in each]
        assert found == [index for index, each in enumerate(plain) if each == value and first <= index < last]
        assert ranges.count(value, first, last) == len(found)
    assert Ranges.of(0, length) == Ranges([length] * bool(length), [0] * bool(length)), "a shared one was changed"


def test_a_million_alike_take_a_few_bytes_wherever_one_differs():
    ranges = Ranges.of(0, 1_000_000).set([999_998], 2)
    assert len(msgspec.msgpack.encode(ranges)) < 32
