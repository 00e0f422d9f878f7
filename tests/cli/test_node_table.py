from paceline.cli.tables import print_nodes
from paceline.events.wire.views import NodeView

FEATURES = {f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(150)}


def node(name, labels, **more):
    return NodeView(
        name=name, state="ready", since=0, resources={}, used={}, runs=0, labels=labels, taints={}, address="", **more
    )


def test_many_labels_are_cut_short_with_the_plain_ones_first(capsys):
    print_nodes([node("big", FEATURES | {"zone": "a"}), node("small", {"rack": "r1", "zone": "b"})], 0)
    _, big, small = (line.split("  ") for line in capsys.readouterr().out.splitlines())
    first = ",".join(f"{label}=true" for label in list(FEATURES)[:2])
    assert f"zone=a,{first},+148 more" in map(str.strip, big)
    assert "rack=r1,zone=b" in map(str.strip, small)


def test_one_node_shows_all_its_labels(capsys):
    print_nodes([node("big", FEATURES)], 0)
    assert capsys.readouterr().out.count("=true") == 150


def test_a_node_that_is_set_aside_says_for_how_long_and_why(capsys):
    print_nodes([node("flaky", {}, excluded_until=1800, exclusion_reason="runs failed")], 60)
    assert "set aside for 29m: runs failed" in capsys.readouterr().out
