"""Makes evictions come to an end.

A preemption is judged only on what the preemptor lacks, so pools that are short of different resources can each
evict the next, round and round. A job therefore preempts only so often before it must wait for the workload to change.
"""

from paceline.events.specs import MINUTE
from paceline.processors.core.base.arrays import NEVER
from paceline.processors.core.cache.memory import Memory, Preemptions
from paceline.processors.core.cache.round import Round
from paceline.projections.state import Job

PREEMPTIONS_PER_INSTANCE = 3
PAUSE = 10 * MINUTE  # and for this long, since a busy cluster changes all the time


def note_preemption(round_: Round, memory: Memory, job: Job, instances: int) -> None:
    if len(memory.preemptions) > 2 * len(round_.state.jobs):
        memory.preemptions = {key: each for key, each in memory.preemptions.items() if key in round_.state.jobs}
    earlier = memory.preemptions.get(job.id)
    counted = earlier.instances if earlier and round_.now < _forgotten_at(round_, earlier) else 0
    memory.preemptions[job.id] = Preemptions(counted + instances, round_.now, round_.changes.workload)


def eligible_at(round_: Round, memory: Memory, job: Job) -> int:
    """From when the job may preempt."""
    recent = memory.preemptions.get(job.id)
    size = job.template.training.max_instances if job.template.training else job.instances
    backoff = _forgotten_at(round_, recent) if recent and recent.instances >= PREEMPTIONS_PER_INSTANCE * size else 0
    return max(backoff, job.waiting_since + round_.state.cell.settings.preempt_after)


def _forgotten_at(round_: Round, recent: Preemptions) -> int:
    return NEVER if recent.workload == round_.changes.workload else recent.latest + PAUSE
