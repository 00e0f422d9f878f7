"""An owner's use of a pool, in resource-seconds that fade by half in a week."""

import math

from msgspec import Struct

from paceline.events.specs import DAY, SECOND, Resources

MEAN_LIFE = 7 * DAY / math.log(2)


class RecentUse(Struct):
    at: int
    faded: dict[str, float] = {}  # as of `at`
    held: Resources = {}  # ever since `at`

    def as_of(self, time: int) -> dict[str, float]:
        gone = -math.expm1((self.at - time) / MEAN_LIFE)
        return {
            resource: faded * (1 - gone) + self.held.get(resource, 0) * gone * MEAN_LIFE / SECOND
            for resource, faded in self.faded.items()
        }

    def add(self, time: int, resources: Resources, count: int) -> None:
        """From `time` on the owner holds `count` more of these resources; a negative count gives them up."""
        self.faded, self.at = self.as_of(time), time
        for resource, amount in resources.items():
            self.faded.setdefault(resource, 0.0)
            self.held[resource] = self.held.get(resource, 0) + amount * count

    def forgotten(self, time: int) -> bool:
        """Idle for so long that under a thousandth of its use is left."""
        return not any(self.held.values()) and time - self.at > 70 * DAY
