"""The new data beside its controls, on the starts that no round saw, and what follows from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.evaluators.gains import training_gain
from wamprobe_gym.evaluators.statistics import Estimate
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.controls import random_control
from wamprobe_gym.experiments.episodes import Entrant, Episodes
from wamprobe_gym.experiments.measuring import first_of_each
from wamprobe_gym.experiments.mending.collecting import collected
from wamprobe_gym.experiments.mending.other_starts import OtherStarts
from wamprobe_gym.experiments.mending.rounds import CONTROL, Rounds, play_alike
from wamprobe_gym.experiments.mending.trainer import Trainer
from wamprobe_gym.records.mending import Fit, MendingFinding, RemedyGain, RemedyName
from wamprobe_gym.results.experience import Experience
from wamprobe_gym.results.summary import number

# Where training is random: at first, and if the gain is still open. With fewer, a training that either works or
# doesn't would too often fall out alike by chance.
_TRAININGS, _OF_RANDOM_PLAY = (3, 5), 2
_STILL_WRONG = 0.25  # of the true motion, as for the finding `wrong_effect`


@dataclass(eq=False)
class Arm:
    """One way of training, and how each of its models did."""

    name: RemedyName
    extras: Sequence[Sequence[Experience]]  # the data of each round
    played: list[Totals] = field(default_factory=list)


class Remedies:
    """`first` is the model that had no new data."""

    def __init__(self, rounds: Rounds, trainer: Trainer, episodes: Episodes, first: Entrant) -> None:
        self._rounds, self._trainer, self._episodes, self._first = rounds, trainer, episodes, first
        self._scale, self._outcome = rounds.scale, rounds.scale.outcome
        self._arms = dict[str, Arm]()

    def _fill(self, arm: Arm, count: int) -> None:
        while len(arm.played) < count:
            extras = [self._rounds.extra(each, CONTROL) for each in arm.extras[-1 * (not self._trainer.keeps_state) :]]
            if (model := self._trainer.apart(extras)) is None:
                return
            arm.played.append(self._rounds.measured(model, self._episodes).totals)

    def _random_play(self, own: Sequence[Experience]) -> list[Experience]:
        starts, controller = (
            OtherStarts(self._episodes, "random play", self._rounds.collecting.measured),
            self._first.controller,
        )
        actor = random_control(controller, self._episodes)
        return [collected(starts, controller, each.simulator_steps, actor) for each in own]

    def run(self, data: list[Experience], chosen: Totals, again: Totals) -> None:
        """`chosen` is how the round with that data did, and `again` how a second model with none did."""
        ends = range(1, len(data) + 1)
        own = Arm("own control", [data[:end] for end in ends], [chosen])
        nothing = Arm("no new data", [[] for _ in ends], [] if self._trainer.keeps_state else [again])
        self._arms = {"own": own, "nothing": nothing}
        if self._rounds.may_train and self._trainer.keeps_state:
            self._fill(nothing, 2)
        if not (self._rounds.may_train and nothing.played):
            return
        if is_repeatable := play_alike(*[self._first.totals, *nothing.played][-2:]):
            del nothing.played[1:]
        for count in () if is_repeatable else _TRAININGS:
            # The chosen round's model had luck on its side, so its data is judged by models that are trained anew.
            fresh = own if own.played[0] is not chosen else Arm(own.name, own.extras)
            self._fill(fresh, count)
            self._fill(nothing, count + 1)
            own = self._arms["own"] = fresh if fresh.played else own
            if (gain := self.gain("own")).lower > 0 or gain.estimate <= 0:
                break
        parts = self._random_play(data)
        random = self._arms["random"] = Arm("random play", [parts[:end] for end in ends])
        self._fill(random, 1 if is_repeatable else _OF_RANDOM_PLAY)
        if not is_repeatable and random.played and self.gain("random").lower > 0 >= self.gain("own").lower:
            # The cause would rest on these alone.
            self._fill(random, _TRAININGS[-1])
            self._fill(nothing, _TRAININGS[-1] + 1)

    def _values(self, played: Sequence[Totals]) -> Array:
        values = np.nan_to_num([each[self._outcome] for each in played])
        if self._episodes.plan.is_random:
            return values
        # Episodes that repeat one another under every model are one trial.
        return values[:, self._trials]

    @property
    def _trials(self) -> Array:
        everyone = [self._first.totals, *(totals for arm in self._arms.values() for totals in arm.played)]
        return np.sort(np.unique([first_of_each(each) for each in everyone], axis=1, return_index=True)[1])

    def has(self, name: str) -> bool:
        return name in self._arms and bool(self._arms[name].played)

    def gain(self, name: str, over: str = "nothing") -> Estimate:
        """Over the first model, where there is no other to hold it against."""
        ours = self._arms[name].played
        theirs = self._arms[over].played if name != over and self.has(over) else [self._first.totals]
        if len(ours) == len(theirs) == 1 and play_alike(ours[0], theirs[0]):
            return Estimate(0.0, 0.0, 0.0, self._first.played)
        return training_gain(self._values(ours), self._values(theirs), are_counts=self._outcome == "success")

    def rows(self) -> Iterator[RemedyGain]:
        for name in filter(self.has, ("own", "random", "nothing")):
            arm, (gain, lower, upper, _) = self._arms[name], self.gain(name)
            extra = arm.extras[-1]
            yield RemedyGain(
                remedy=arm.name,
                estimate=number(np.nan_to_num([each[self._outcome] for each in arm.played]).mean()),
                gain=number(gain),
                lower=number(lower),
                upper=number(upper),
                transitions=sum(map(len, extra)),
                simulator_steps=sum(each.simulator_steps for each in extra),
                trainings=len(arm.played),
                outcome=self._scale.name,
            )

    @property
    def beats_random_play(self) -> bool | None:
        if not self.has("random"):
            return None
        lead = self.gain("own", "random")
        return True if lead.lower > 0 else False if lead.upper < 0 else None

    def finding(self, on_trial: Entrant, fits: Sequence[Fit]) -> MendingFinding:
        if not self._trainer.has_read:
            return "unread"
        if not self.has("random"):
            return "no controls"
        gain = own if (own := self.gain("own")).lower > 0 or not self.gain("random").lower > 0 else self.gain("random")
        gap = self._scale.best - self._first.values(self._outcome).mean()
        controls = on_trial.values(self._outcome).mean() >= self._scale.at(ENOUGH)
        # Noise in the env would pass for a poor fit.
        is_unfit = not self._episodes.plan.is_random and any((each.after or 0.0) > _STILL_WRONG for each in fits)
        if gain.lower > 0 and (controls or gain.estimate > gap / 2 or not is_unfit):
            return "data"
        if controls:
            return "training alone" if self.gain("nothing").lower > 0 else "unproven"
        return "capacity" if is_unfit and not gain.estimate > gap / 2 else "can't tell"
