"""Other schedulers' files, to manifests: Peloton's jobs and pools, YARN's queues, and Kubeflow's training jobs."""

from paceline.importers.foreign.convert import Converted, Imported, UnknownKindError, convert_sources
from paceline.importers.foreign.result import Target

__all__ = ["Converted", "Imported", "Target", "UnknownKindError", "convert_sources"]
