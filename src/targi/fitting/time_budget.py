"""Wall-clock time limits."""

import time
from dataclasses import dataclass, field

DEFAULT_MINUTES = 10.0


@dataclass(frozen=True)
class TimeBudget:
    """A limit of `total_seconds`, which starts when it is created."""

    total_seconds: float
    start_time: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        """Negative once the budget is exceeded."""
        return self.total_seconds - self.elapsed_seconds

    @property
    def deadline(self) -> float:
        """The value of `time.monotonic` at which the budget ends."""
        return self.start_time + self.total_seconds
