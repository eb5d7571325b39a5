"""The adaptive curriculum of ARNS (Ding et al. 2026, equations 7 and 8), generalised to any set of samplers.

After each validation, the fraction of negatives from each hard sampler moves towards its ceiling, faster if the MRR
rose and slower if it fell. The easy sampler gets the remainder.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from targi.errors import TargiError, validate_number


class CurriculumState(NamedTuple):
    """The curriculum's complete state. Checkpoints store it under these field names."""

    shares: dict[str, float]  # each sampler's fraction of the negatives
    beta: float = 1.0  # the feedback factor of the latest update
    mrr: float | None = None  # of the latest validation


@dataclass(frozen=True)
class Curriculum:
    """The curriculum's hyperparameters and its update rule. It holds no state.

    Attributes:
        lwd_max: The ceiling of the sampler named `lwd`: the fraction that it approaches when `beta` is 1.
        relation_max: The ceiling of the sampler named `relation`.
        ramp_steps: The time scale of the ramp towards the ceilings, in training steps (the paper's T_s).
        momentum: The weight of the previous fractions in each update (the paper's mu).
        feedback: The amplitude in `beta = 1 + feedback * tanh(change in MRR / sensitivity)`.
        sensitivity: The scale of the change in MRR in that formula.
        other_max: The ceiling of any other hard sampler.
        ceilings: Ceilings by sampler name, which override the three above.
    """

    lwd_max: float
    relation_max: float
    ramp_steps: float
    momentum: float
    feedback: float
    sensitivity: float
    other_max: float = 0.2
    ceilings: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("lwd_max", "relation_max", "other_max", "momentum", "feedback"):
            validate_number(f"sampler.curriculum.{name}", getattr(self, name), 0, 1)
        for name, ceiling in self.ceilings.items():
            validate_number(f"sampler.curriculum.ceilings.{name}", ceiling, 0, 1)
        for name in ("ramp_steps", "sensitivity"):
            validate_number(f"sampler.curriculum.{name}", getattr(self, name), exclusive=True)
        if self.lwd_max + self.relation_max > 1:
            raise TargiError(
                "sampler.curriculum.lwd_max and relation_max must add up to at most 1, "
                f"not {self.lwd_max + self.relation_max:g}"
            )

    def advance_state(self, state: CurriculumState, step: int, mrr: float | None) -> CurriculumState:
        """Return the state after a validation. The easy sampler is `uniform`, or else the first in `state.shares`.

        Args:
            state: The state after the previous validation.
            step: The number of training steps completed.
            mrr: The validation MRR. With `None` there is no feedback, and `beta` is 1.
        """
        mrr_change = 0.0 if state.mrr is None or mrr is None else mrr - state.mrr
        beta = 1 + self.feedback * math.tanh(mrr_change / self.sensitivity)
        progress = step / self.ramp_steps
        easy_name = "uniform" if "uniform" in state.shares else next(iter(state.shares))
        ceilings = {"lwd": self.lwd_max, "relation": self.relation_max, **self.ceilings}

        hard_fractions = {}
        for name, previous_fraction in state.shares.items():
            if name == easy_name:
                continue
            max_increment = (1 - self.momentum) * beta * ceilings.get(name, self.other_max)
            if name == "lwd":
                increment = max_increment / (1 + math.exp(-progress))
            else:
                increment = max_increment * math.tanh(progress)
            hard_fractions[name] = self.momentum * previous_fraction + increment

        normalizer = max(1.0, sum(hard_fractions.values()))
        easy_fraction = 1.0
        for name in hard_fractions:
            hard_fractions[name] /= normalizer
            easy_fraction -= hard_fractions[name]
        fractions = {name: hard_fractions.get(name, max(0.0, easy_fraction)) for name in state.shares}
        return CurriculumState(fractions, beta, mrr)
