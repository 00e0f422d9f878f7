"""Drives the core one round at a time, with stops that take as long as a test likes."""

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests import parse_job, parse_node, parse_pool, parse_settings
from paceline.events.specs import SECOND
from paceline.processors.core.engine import Core
from paceline.projections.state import State
from paceline.projections.state.history_lookup import HistoryLookup
from tests.support.invariants import Auditor


class Bench:
    pool_spec = staticmethod(lambda **manifest: parse_pool(manifest))

    def __init__(self, nodes, **settings):
        self.state, self.now, self.decisions = State(), SECOND, []
        self.core, self.history, self._auditor = Core(self.state), HistoryLookup(), Auditor()
        self.round(i.Configure(change=parse_settings(settings)), i.NodesUp(nodes=[parse_node(node) for node in nodes]))

    def round(self, *events, user=None):
        inputs = [i.Input(event, user or "admin", role="user" if user else "admin") for event in events]
        self.decisions = self.core.decide(self.state.cell.seq + 1, self.now, inputs, self.history)
        self._auditor(self.state, inputs, self.decisions)
        return self.decisions

    def wait(self, seconds):
        self.now += seconds * SECOND
        return self.round(i.Wake())

    def of(self, kind):
        return [decision for decision in self.decisions if isinstance(decision, kind)]

    def request(self, event, user=None):
        self.round(event, user=user)
        return self.of(d.Answered)[0]

    @staticmethod
    def submission(id="", digest="", **manifest):  # noqa: A002
        return i.SubmitJob(id=id, digest=digest, spec=parse_job(manifest, needs_command=False))

    def submit(self, user=None, **manifest):
        return self.request(self.submission(**manifest), user)

    def pool(self, **manifest):
        return self.request(i.SetPool(spec=parse_pool(manifest)))

    def job(self, name):
        (job,) = self.state.by_name[name].values()
        return job

    def runs(self, name):
        return list(self.job(name).runs.values())

    def exit(self, name, cause="exited", code=0, runs=None):
        ids = [run.id for run in (self.runs(name) if runs is None else runs)]
        count = len(ids)
        return self.round(
            i.RunsExited(runs=ids, causes=[cause] * count, exit_codes=[code] * count, messages=[""] * count)
        )

    def confirm_stops(self, name, most=None):
        return self.exit(name, "stopped", 143, [run for run in self.runs(name) if run.stop][:most])

    def ready(self, name):
        ids = [run.id for run in self.runs(name)]
        return self.round(i.RunsChecked(runs=ids, ready=[True] * len(ids), ports=[{}] * len(ids)))
