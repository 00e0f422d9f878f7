"""Strategies that damage sound input. PACELINE_TEST_EXAMPLES=20000 fuzzes for longer, from a random seed."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_EXAMPLES = os.environ.get("PACELINE_TEST_EXAMPLES")
fuzz = settings(
    max_examples=int(_EXAMPLES or 100),
    derandomize=not _EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

ODD_WORDS = [
    *(
        "",
        " ",
        "\n",
        "\0",
        "\ud800",
        "é",
        "٣",
        "²",
        "-",
        ".",
        "..",
        "/",
        "*",
        "=",
        "%",
        "50%",
        "2w",
        "$(A)",
        "${a}",
        "[]",
    ),
    *("0", "-1", "-0", "1e99", "1e-99", "0.0001", "nan", "inf", "9" * 30, "1,5", "1.000", "0x10", "1m", "1Ei", "100y"),
    *("true", "null", "root", "default", "cpu", "node", "a" * 300, "[memory=1,vcores=0]", "0 mb, 0 vcores", "1-0"),
]
texts = st.sampled_from(ODD_WORDS) | st.text(max_size=8)
scalars = (
    texts
    | st.sampled_from([None, True, False, 0, 1, 2, 3, -1, 64, 2**31, 2**63, 10**40, 0.5, 1e308, 1e-9])
    | st.integers()
    | st.floats()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=4
)


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def changed(draw, samples):
    """One of the documents, with a few values replaced, removed, renamed, or borrowed from elsewhere in any of them."""
    document = copy.deepcopy(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(document))):
            break
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        donors = list(_places(draw(st.sampled_from(samples))))
        donor, donor_key = donors[draw(st.integers(0, len(donors) - 1))]
        match draw(st.sampled_from(["scalar", "scalar", "value", "remove", "rename", "borrow", "graft"])):
            case "remove":
                del holder[key]
            case "rename" if isinstance(holder, dict):
                holder[draw(texts)] = holder.pop(key)
            case "borrow":
                holder[key] = copy.deepcopy(donor[donor_key])
            case "graft" if isinstance(holder, dict):
                holder[str(donor_key)] = copy.deepcopy(donor[donor_key])
            case how:
                holder[key] = draw(values if how == "value" else scalars)
    return document


_SYNTAX = [bytes([byte]) for byte in b"\n\t \"'#&*!:,;-[]{}<>/=\\\x00\x01\x7f\x80\xff"]
_pieces = st.sampled_from(_SYNTAX + [word.encode(errors="replace") for word in ODD_WORDS]) | st.binary(max_size=4)


@st.composite
def damaged(draw, samples):
    """One of the byte strings, with a few spans replaced or repeated."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 1, 1, 2, 8, 64, len(data)]))
        data = data[:start] + draw(_pieces | st.just(2 * data[start:end])) + data[end:]
    return data
