"""Which part of an agent is at fault: its policy head, value head, rewards, dynamics or encoder.

Each change bypasses some parts, and they are tried in the order that rules out the most for the fewest true futures.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from wamprobe_gym.control.agent import AgentParts
from wamprobe_gym.control.controller import Swap
from wamprobe_gym.core.model import HEADS
from wamprobe_gym.experiments.causes.changes import (
    Change,
    PossibleChanges,
    Unavailable,
    more_replanning,
    stronger_searches,
)
from wamprobe_gym.experiments.causes.search import CauseFinder
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.true_steps import TrueParts
from wamprobe_gym.models.valuation import is_valued_by_steps, value_basis
from wamprobe_gym.planners.tree_search import MCTS
from wamprobe_gym.records.diagnosis import CauseName, CauseSearch
from wamprobe_gym.records.parts import fact
from wamprobe_gym.records.run import Skip

_FUTURES, _REWARDS, _BOTH = TrueParts(futures=True), TrueParts(rewards=True), TrueParts(futures=True, rewards=True)


@dataclass
class AgentCauses:
    finder: CauseFinder
    possible: PossibleChanges
    rival: Entrant | None  # under its other controller
    is_flattered: bool  # whether it does far better inside its model than in the env

    def __post_init__(self) -> None:
        own = self.finder.model
        self._declared, self._acts_alone = own.controller.model.capabilities, own.controller.acts_by_policy_head
        self._may_predict_well = self.possible.resembles_truth or self.possible.has_own_code
        self._searching = self.rival if self._acts_alone else own
        self._has_policy, self._entrants = "policy" in self._declared.heads, dict[AgentParts, Entrant]()

    def _with(self, true: TrueParts, *without: str) -> Entrant:
        """Its search, with those parts replaced and left out."""
        assert self._searching is not None
        if (parts := AgentParts(true, without)) not in self._entrants:
            own = self._searching.controller
            is_by_plans = true.futures and not is_valued_by_steps(self._declared, own.task)
            runner = self.possible.with_true_futures() if is_by_plans else ModelRunner
            if without and isinstance(planner := own.planner, MCTS):
                # With even odds, PUCT is slow to try a second move.
                own = replace(
                    own, planner=replace(planner, c1=2 * planner.c1, simulations=max(planner.simulations, 20))
                )
            self._entrants[parts] = Entrant(replace(own, swap=Swap(repr(parts), runner, parts)))
        return self._entrants[parts]

    def _change(self, cause: CauseName, part: str, name: str, after: Entrant, before: Entrant | None = None) -> Change:
        return Change(cause, fact(name, acts_alone=self._acts_alone), after, before, part=part)

    def _first_to_mend(self, *changes: Change | Unavailable) -> Change | None:
        return next((cast(Change, each) for each in changes if self.finder.mends(each)), None)

    def _wiring(self) -> Change | Unavailable:
        found = self.possible.wiring()
        if isinstance(found, Change) and (found.is_partial or found.what.values["repair"]["shift"] or self._acts_alone):
            return Unavailable(
                "wiring", "only a whole repair of the actions or frames that a search feeds it is played"
            )
        return found

    @cached_property
    def _all_true(self) -> Change:
        return self._change("dynamics", "dynamics", "true futures and rewards", self._with(_BOTH))

    def _of_the_model(self, *, policy_fails: bool) -> Change | None:
        self.finder.screen([self._all_true])
        if not self.finder.is_promising(self._all_true):
            return None
        futures = self._change("dynamics", "dynamics", "true futures, own heads", self._with(_FUTURES))
        if self.finder.mends(futures):
            return futures
        if policy_fails:
            # True rewards can steer by themselves, and then the encoder is bypassed too.
            shared = self._all_true._replace(cause="value", part="encoder", what=fact("true rewards, for the encoder"))
            self.finder.changes[self.finder.changes.index(self._all_true)] = shared
            return self._first_to_mend(shared)
        # Rewards and endings may be read off imagined latents, and then wrong dynamics take both swaps to mend.
        has_rewards = bool({"rewards", "terminated"} & {*self._declared.outputs})
        rewards = self._change("value", "rewards", "true rewards", self._with(_REWARDS))
        return self._first_to_mend(*[rewards] * (has_rewards and self._may_predict_well), self._all_true)

    def _with_no_heads(self, cause: CauseName, part: str) -> Change | Unavailable:
        """If its dynamics and rewards can steer by themselves, its encoder is sound."""
        own, usual = self.finder.model.controller, self.possible.usual
        if value_basis(self._declared, own.task) is None:
            return Unavailable(cause, "without its heads it has nothing to plan by")
        swap = Swap("no heads", parts=AgentParts(without=HEADS))
        plain = replace(own, planner=usual.planner, horizon=usual.horizon, prefix=1, swap=swap)
        return self._change(cause, part, f"no heads, for the {part}", Entrant(plain))

    def _without_policy(self, true: TrueParts) -> Change:
        after = self._with(true, "policy")
        if not true.futures:
            return self._change("policy", "policy head", "no policy head", after)
        # If its predictions are as wrong as its policy head, one fault in what both read explains the two.
        if self.possible.encoder_fails or (self.is_flattered if self._acts_alone else not self._may_predict_well):
            return self._change("value", "encoder", "no policy head, for the encoder", after)
        return self._change("policy", "policy head", "no policy head, true futures", after)

    def _of_an_actor(self) -> Change | None:
        if self._searching is None:
            self.finder.unavailable.append(Unavailable("policy", "it has no rewards or value to search by", True))
            return None
        if self.is_flattered and (found := self._of_the_model(policy_fails=False)):
            return found
        search = self._change("policy", "policy head", "search", self._searching)
        return self._first_to_mend(
            search,
            self._without_policy(TrueParts()),
            self._with_no_heads("policy", "policy head"),
            self._without_policy(_FUTURES),
        )

    def _of_a_search(self) -> Change | None:
        own, is_sound = self.finder.model.controller, False
        if self.rival is not None:
            is_sound = self.finder.mends(self._change("search", "", "policy head alone", self.rival))
        if self._has_policy and not is_sound and (found := self._first_to_mend(self._without_policy(TrueParts()))):
            return found
        if found := self._of_the_model(policy_fails=self.rival is not None and not is_sound):
            return found
        if is_sound and self.rival is not None:
            last = self._change("value", "value head", "no value head", self.rival, self._all_true.after)
            return self._first_to_mend(last)
        others: list[Change | Unavailable] = [self._without_policy(_FUTURES)] * self._has_policy
        others += [*stronger_searches(own, self.possible.usual), *more_replanning(own)]
        return self._first_to_mend(*others, self._with_no_heads("value", "value head"))

    def search(self) -> tuple[CauseSearch, list[Skip]]:
        found = self._first_to_mend(self._wiring()) or (
            self._of_an_actor() if self._acts_alone else self._of_a_search()
        )
        if found is not None or self._searching is None or any(map(self.finder.is_promising, self.finder.changes)):
            return self.finder.summed_up(found)
        # Nothing helps, though true futures have replaced its dynamics.
        last = self._with(_FUTURES, "policy") if self._has_policy else self._with(_BOTH)
        self.finder.changes[:] = [each for each in self.finder.changes if each.after is not last]
        part = "encoder" if self._has_policy or self.possible.encoder_fails else "value head"
        self.finder.screen([suspect := self._change("value", part, f"only the {part} is left", last)])
        return self.finder.summed_up(*((suspect, "by elimination") if suspect in self.finder.changes else (None,)))
