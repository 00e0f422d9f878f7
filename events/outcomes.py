"""What publishers read on the outcomes topic: JSON, keyed by job name.

Every publisher reads every outcome, so none quotes a manifest.
"""

import msgspec
from msgspec import Struct

from paceline.events.decisions import Answered
from paceline.events.redaction import public_answer


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The answer to a request, or a later change in the state of the job that it submitted.

    `request` and `job` are null where a request gave none, or was not about a job.
    """

    seq: int
    request: str | None
    job: str | None
    uid: str | None = None
    pool: str | None = None
    node: str | None = None
    volume: str | None = None  # the job whose volumes are meant
    state: str
    exit_code: int | None = None
    code: str | None = None
    reason: str | None = None

    @property
    def key(self) -> bytes | None:
        name = self.job or self.pool or self.node or self.volume
        return name.encode() if name else None


def outcome_of(answer: Answered, seq: int) -> Outcome:
    """A repeat reads exactly as the first answer did. A rejection has no uid, or it would read as a live job's end."""
    return Outcome(
        seq=seq if answer.first_seq is None else answer.first_seq,
        request=answer.request or None,
        job=answer.name if answer.kind == "job" and answer.name else None,
        uid=answer.uid if answer.uid and answer.state != "rejected" else None,
        pool=answer.name if answer.kind == "pool" and answer.name else None,
        node=answer.name if answer.kind == "node" else None,
        volume=answer.name if answer.kind == "volume" else None,
        state=answer.state,
        code=answer.code or None,
        reason=public_answer(answer) or None,
    )


encode_outcome = msgspec.json.Encoder().encode
decode_outcome = msgspec.json.Decoder(Outcome).decode
