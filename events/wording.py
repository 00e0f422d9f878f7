"""Lists of instances and nodes, shortened for histories and explanations."""

NAMES_SHOWN = 4


def show_instances(instances: list[int]) -> str:
    if len(instances) == 1:
        return f"instance {instances[0]}"
    low, high = min(instances), max(instances)
    if high - low + 1 == len(instances):
        return f"instances {low}-{high}"
    if len(instances) <= NAMES_SHOWN:
        return "instances " + ", ".join(map(str, sorted(instances)))
    return f"{len(instances)} instances"


def show_nodes(nodes: list[str]) -> str:
    names = list(dict.fromkeys(nodes))
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
