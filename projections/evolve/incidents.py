"""Folds of what befalls the cell itself."""

from paceline.events.incidents import CellRestored
from paceline.projections.evolve.registry import folds
from paceline.projections.state import State


@folds
def _cell_restored(state: State, event: CellRestored) -> None:
    state.cell.fence_base, state.cell.incidents.restored_at = event.fence_base, state.cell.time
    for name, node in state.nodes.items():
        node.blank_volumes.clear()  # they may have been written since the copy was made
        state.changes.nodes.add(name)
