"""Each finding in words."""

from wamprobe_gym.evaluators.findings import QUESTION_OF, Divergence, Finding
from wamprobe_gym.evaluators.metric import USEFUL
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, POOR_RANKING
from wamprobe_gym.records.summary import FindingEntry

# By a rule's finding and metric.
_SENTENCES = {
    ("collapsed", "encoder_separation"): (
        "Its encoder has collapsed: it tells apart only {value:.0%} of true futures that look different, so small "
        "latent errors prove nothing."
    ),
    ("blind_encoder", "encoder_sensitivity"): (
        "Its encoder can't see {part}: when only that moves, the encoding changes {value:.0%} as fast as when the "
        "whole state does, and a linear probe can't follow it."
    ),
    ("blind_encoder", "probe_error"): (
        "A linear probe can't read {part} from its latents: it errs by {value:.0%} of what guessing does. The "
        "encoder has lost it, or holds it in a form that no linear probe finds in this many contexts."
    ),
    ("ignores_action", "action_dependence"): (
        "It predicts nearly the same future for {part} whatever the action: its futures differ by {value:.0%} of "
        "what the true ones do."
    ),
    ("washed_out", "action_dependence"): (
        "Its frames are blurred or faint where the action shows: they differ by {value:.0%} of what the true ones do."
    ),
    ("wrong_future", "branch_retrieval_skill"): (
        "In {part}, an action's prediction is hardly nearer to its own true future than to other actions': matching "
        "them scores {value:.2f}, where 0 is chance and 1 is perfect."
    ),
    ("reversed", "effect_gain"): (
        "It moves {part} the opposite way: predicted effects are {value:.2f} times the true ones."
    ),
    ("wrong_direction", "counterfactual_direction_accuracy"): (
        "Its motion points the wrong way: the cosine with the true motion averages {value:.2f}, where 1 is right."
    ),
    ("phantom_motion", "phantom_motion"): (
        "It moves the object in {value:.0%} of the branches where the action has no effect on it."
    ),
    ("missed_motion", "missed_motion"): (
        "It shows no effect on the object in {value:.0%} of the branches where the action does move it."
    ),
    ("lags", "response_lag"): ("It responds late: its predictions trail the true motion by {value:.1f} steps."),
    ("ignores_later_actions", "steering_response"): (
        "It carries on as it began: it shows {value:.0%} of the changes of course that later actions cause."
    ),
    ("wrong_magnitude", "effect_gain"): (
        "It gets the size of an action's effect on {part} wrong: {value:.2f} times the true effect."
    ),
    ("wrong_effect", "effect_error"): (
        "It mispredicts what actions do to {part}: the error is {value:.0%} of the true effect."
    ),
    ("drifts", "noop_stability"): (
        "When the agent does nothing, it puts {part} in the wrong place, by inventing motion or by missing it: "
        "no-op stability is {value:.2f}, where 1 is exact and 0 is off by a whole action's effect."
    ),
    ("wrong_reward", "reward_error"): (
        "It mispredicts rewards: the error is {value:.0%} of the spread of the true ones."
    ),
    ("wrong_reward", "reward_effect_error"): (
        "It mispredicts what actions do to the reward: the error is {value:.0%} of the true effect."
    ),
    ("wrong_termination", "missed_termination"): ("It goes on in {value:.0%} of the branches that truly end."),
    ("wrong_termination", "false_termination"): ("It ends {value:.0%} of the branches that truly go on."),
    ("overconfident", "coverage"): (
        "It is too sure of {part}: its 90% intervals hold the truth {value:.0%} of the time."
    ),
    ("poor_ranking", "candidate_ranking_pairwise_accuracy"): (
        "It often can't tell the better of two actions: it orders {value:.0%} of pairs right, and guessing gets 50%."
    ),
    ("optimistic", "relative_optimism"): (
        "It expects too much of the action that it picks: the outcome falls short by {value:.0%} of the gap between "
        "the best and the worst candidate."
    ),
}
_MISSED_FIELD = "It shows hardly any effect on {part} in {value:.0%} of the branches where the action does move it."
_PROBED = " That is read through a linear probe, and is more than the probe's own error explains."
_NAMED_CONTEXTS = 20


def _of_divergence(found: Divergence) -> str:
    count, named = len(found.context_ids), ", ".join(sorted(found.context_ids)[:_NAMED_CONTEXTS])
    if count > _NAMED_CONTEXTS:
        named += f" and {count - _NAMED_CONTEXTS:,} more"
    others = (
        "The other findings leave them out; the tables include those that are finite."
        if found.contexts - count >= MIN_CONTEXTS
        else "Too few are left to judge the size of its errors."
    )
    return f"Its predictions blow up in {count:,} of {found.contexts:,} contexts: {named}. {others}"


def _of_rule(found: Finding) -> str:
    rule, value = found.rule, round(found.value, 2) + 0.0
    if rule.per_field:
        return _MISSED_FIELD.format(part=found.part, value=value)
    sentence = _SENTENCES[rule.finding, rule.metric].format(part=f"the {found.part}", value=value)
    if (share := found.true_future_ranking) is not None:
        is_on_frames = found.part == "frames"
        suspect = "that distance" if is_on_frames else "that cost, or in an encoder beneath it"
        blame = f"so there is a fault in {suspect}" if share < POOR_RANKING else "so its predictions are at fault"
        value_of = "The distance to the goal image" if is_on_frames else "Its own cost"
        sentence += f" {value_of} orders {share:.0%} of pairs of true futures right, {blame}."
    return sentence


def finding_entry(model_id: str, found: Finding | Divergence) -> FindingEntry:
    question = QUESTION_OF[found.finding]
    statement = _of_divergence(found) if isinstance(found, Divergence) else _of_rule(found)
    # Models with faults in their choices often control all the same.
    if question == USEFUL:
        statement += " That may or may not spoil control."
    if isinstance(found, Finding) and found.is_probed:
        statement += _PROBED
    message = statement if question == USEFUL else f"{question} No. {statement}"
    return FindingEntry(
        model_id=model_id, finding=found.finding, metric=found.metric, message=message, statement=statement
    )
