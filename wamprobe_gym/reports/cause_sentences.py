"""The search for a cause, in words: each change that was tried, what it recovered, and what to do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_gym.records.diagnosis import Cause, CauseSearch, DiagnosisRecord, Remedy, TriedChange
from wamprobe_gym.records.parts import Fact
from wamprobe_gym.records.run import RunRecord
from wamprobe_gym.reports.numbers import as_share, counted
from wamprobe_gym.reports.verdict_sentences import YARDSTICKS

_MEND = "Whether it lacks data or capacity is untested: mend finds out, by training it again."
_WRONG_FUTURES = f"Its futures are wrong. {_MEND}"
_WRONG_VALUE = "Its futures will do, but {value} would not pick the good ones: mend or replace that value."
_CANDIDATES = "{now} candidates, not {before}"
_MAKES_UP = "More search makes up for its errors, though the oracle needs none: search more, or improve the model."
_MEND_THE_ENCODER = (
    "Its encoder loses a part of the state, so no value can pick the good futures: mend the encoder first."
)
_WEAK_POLICY = "Its model can steer, but its policy head can't: train that head further, or act by search."
_WRONG_VALUE_HEAD = "Its value head misleads the search: check its sign, scale and discount, or train it further."
# For each change: what it is, and what to do if it helps.
_CHANGES = {
    "repair": ("{repair}", "It is fed the wrong thing: make that repair in the adapter."),
    "partial repair": (
        "{repair}",
        "Part of its error looks like wrong wiring: check the adapter against how it was trained.",
    ),
    "task's score": ("its futures under the task's score", _WRONG_VALUE),
    "task's value": ("the task's value, once it has true futures", _WRONG_VALUE),
    "task's value and no skip": ("the task's value and no frame skip, once it has true futures", _WRONG_VALUE),
    "negated value": (
        "{value} negated",
        "It prefers the worst futures. Higher must be better, so if it returns a cost or a distance, negate that.",
    ),
    "other distance": ("the distance {better}, not {present}", _WRONG_VALUE),
    "more candidates": (_CANDIDATES, "The search is too weak: give the planner more candidates."),
    "usual planner": (
        "the default {planner} and plans of {horizon} steps",
        "This planner doesn't suit the task: use the default one.",
    ),
    "fewer candidates": (
        _CANDIDATES,
        "The planner seeks out the model's errors: search less. Whether training on its plans helps, mend finds out.",
    ),
    "more replanning": (
        "replanning after {steps}, not {before}",
        "Plans go stale before they end: replan more often, with execute_prefix={now}.",
    ),
    "shorter plans": (
        "plans of {steps}, not {before}",
        "Its errors build up along a plan: plan with horizon={now}. Training on rollouts may help too.",
    ),
    "no skip": (
        "no frame skip, once it has true futures",
        "Even exact predictions {skip} steps apart are too coarse here: use a smaller frame skip.",
    ),
    "true futures": ("true futures", _WRONG_FUTURES),
    "true futures, own value": ("true futures under its own {own}", _WRONG_FUTURES),
    "true futures, task's score": ("true futures, once it has the task's score", _WRONG_FUTURES),
    "true group": (
        "true futures for the {group}",
        f"Its futures are wrong for the {{group}}. {_MEND}",
    ),
    "true phase": (
        "true futures in the phase {phase!r}",
        f"Its futures are wrong in the phase {{phase!r}}. {_MEND}",
    ),
    "policy head alone": (
        "its policy head alone",
        "Its search does harm, so its encoder and its policy head are sound. Act by that head for now.",
    ),
    "search": ("search in place of its policy head alone", _WEAK_POLICY),
    "no policy head": ("{search}no help from its policy head", _WEAK_POLICY),
    "no policy head, true futures": (
        "{search}true futures, and no help from its policy head",
        _WEAK_POLICY,
    ),
    "no heads, for the policy head": ("plans by its own predictions, and neither head", _WEAK_POLICY),
    "no heads, for the value head": ("plans by its own predictions, and neither head", _WRONG_VALUE_HEAD),
    "no value head": ("its policy head alone, in place of a search on true futures and rewards", _WRONG_VALUE_HEAD),
    "true futures, own heads": ("{search}true futures through its own encoder", _WRONG_FUTURES),
    "true futures and rewards": ("{search}true futures through its own encoder, and true rewards", _WRONG_FUTURES),
    "true rewards": ("{search}true rewards", "Its futures will do, but its rewards are wrong: mend the reward head."),
    "no policy head, for the encoder": (
        "{search}true futures, and no help from its policy head",
        "Its policy head and its predictions both fail, and both read its encoder: check what that is given, and what "
        "it keeps of the state. If it is sound, both need more training.",
    ),
    "true rewards, for the encoder": (
        "true futures and true rewards",
        "True futures alone don't help, and its policy head fails too. Its heads all read its encoder: check what that "
        "is given, and what it keeps of the state. If it is sound, mend the reward head.",
    ),
    "only the encoder is left": (
        "{search}true futures, and no help from its policy head",
        "Its policy head fails, and so does its value on true futures. Both read its encoder: check what that is "
        "given, and what it keeps of the state. If it is sound, both heads need more training.",
    ),
    "only the value head is left": (
        "{search}true futures and rewards",
        "Only its value head, and the encoder beneath that, are left: mend those.",
    ),
}
_WITHOUT_A_SEARCH = {
    "model failed": "The model failed while its causes were sought, so none is named.",
    "planner is the limit": (
        "It does about as well as the oracle, and both fall short of {best}. So the planner is the limit, and no "
        "larger search that was tried makes up for that: try longer plans, a value head or another planner."
    ),
    "stopped": "The search for its cause was stopped before it had named one.",
    "no clear gap": "These episodes show no clear gap to the oracle, so no cause was looked for.",
    "not far short": "Despite its findings, it is not far short of {best}, so no cause was looked for.",
}
_ERRORS = {"error": "the error", "misalignment": "the error in direction", "disorder": "its wrongly ordered pairs"}
_SHIFTS = {1: "drop its first predicted step", -1: "put one more action before the first"}


def _spelled(values: Sequence[float]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{value:g}' for value in values)}]"


def _action_formula(repair: Mapping[str, Any]) -> str:
    order, formula = list(repair["order"]), ""
    is_reordered = order != sorted(order)
    if (first := repair["first_label"]) is not None:
        labels = [first + each for each in order]
        return f"the actions {sorted(labels)} as {labels}" if is_reordered else ""
    if is_reordered:
        formula += f"[..., {order}]"
    if set(repair["scale"]) != {1}:
        formula += f" * {_spelled(repair['scale'])}"
    if any(repair["offset"]):
        formula += f" + {_spelled(repair['offset'])}".replace("+ -", "- ")
    return formula and f"actions{formula}"


def repair_text(repair: Mapping[str, Any]) -> str:
    """Of the fields of a `Repair`."""
    parts = [(formula := _action_formula(repair)) and f"give it {formula}", _SHIFTS.get(repair["shift"])]
    for action, flips in (("give it", repair["flips_in"]), ("read its", repair["flips_out"])):
        parts.append(flips and f"{action} frames {' and '.join(flips)}")
    return "; ".join(filter(None, parts)).replace("frames channel", "frames with the channel")


def _about_distances(values: Mapping[str, Any]) -> str:
    shares = ", ".join(f"{name} {share:.0%}" for name, share in values["shares"].items())
    said = (
        f"Its futures will do, but the distance to the goal image, {values['present']}, would not pick the good ones. "
        f"On a few contexts, the share of pairs of its futures that each distance orders right is: {shares}. "
    )
    if values["better"]:
        return f"{said}So try frame_distance={values['better']!r}."
    untried = f", or install the extra for {' or '.join(values['untried'])}" * bool(values["untried"])
    return f"{said}None is clearly better, so give the model a value of its own{untried}."


def _detail_and_advice(change: Fact) -> tuple[str, str]:
    values = dict(change.values) | {"search": "search, " * change.values.get("acts_alone", False)}
    if "repair" in values:
        values["repair"] = repair_text(values["repair"])
    if "now" in values:
        values["steps"] = counted(values["now"], "step")
    if basis := values.get("basis"):
        values["own"] = "distance to the goal image" if basis == "goal" else basis
        values["value"] = f"{'the' if basis == 'goal' else 'its'} {values['own']}"
    detail, advice = _CHANGES[change.name]
    if values.get("oracle_needs_none"):
        advice = _MAKES_UP
    if values.get("encoder_fails"):
        advice = _MEND_THE_ENCODER
    return detail.format(**values), _about_distances(values) if "shares" in values else advice.format(**values)


def detail_of(change: Fact) -> str:
    return _detail_and_advice(change)[0]


def _effect(tried: TriedChange, outcome: str) -> str:
    detail = detail_of(tried.change)
    if tried.recovered is None:
        return f"With {detail}: the model has no gap in the {tried.episodes} episodes that were tried."
    share = as_share(tried.recovered, tried.lower, tried.upper)
    share = f"a further {share}" if tried.is_further else share
    return f"{'If you' if tried.cause == 'wiring' else 'With'} {detail}, it recovers {share} of the gap in {outcome}."


def _message(tried: TriedChange, outcome: str) -> str:
    sentences = [_effect(tried, outcome)]
    if tried.helps:
        sentences.append(_detail_and_advice(tried.change)[1])
    if tried.cause == "wiring":
        error = _ERRORS[tried.change.values.get("measure", "error")]
        sentences.append(
            "The repair was fitted on {fitted_on} contexts, and removes {removed:.0%} of {error} on {checked_on} "
            "others. All other figures are without it.".format(error=error, **tried.change.values)
        )
    return " ".join(sentences)


def _rows(search: CauseSearch) -> Iterator[Cause]:
    for place, tried in enumerate(search.tried):
        message = _message(tried, search.outcome)
        if place == 0 and search.ending == "by elimination":
            message = f"{message} {_detail_and_advice(tried.change)[1]}"
        elif place == 0 and search.ending == "planner is the limit":
            message = f"The planner is the limit. {message}"
        elif place == 0 and search.ending != "confirmed":
            message = f"No single cause was confirmed. {message}"
        figures = tried.model_dump(include={"cause", "recovered", "lower", "upper", "episodes", "part"})
        yield Cause(model_id=search.model_id, detail=detail_of(tried.change), message=message, **figures)


def _remedy(search: CauseSearch) -> Remedy | None:
    if (tried := search.decisive) is None:
        return None
    effect, (detail, advice) = _effect(tried, search.outcome), _detail_and_advice(tried.change)
    if search.ending == "confirmed":
        if tried.cause == "wiring":
            advice = f"In your adapter, {detail}."
        elif repair := next((each for each in search.tried if each.change.values.get("on_futures")), None):
            advice = f"{advice} But its wiring looks wrong too, so first {detail_of(repair.change)}."
        return Remedy(cause=tried.cause, evidence=effect, advice=advice)
    if search.ending == "by elimination":
        return Remedy(cause=tried.cause, confirmed=False, evidence=effect, advice=advice)
    if search.ending == "hinted":
        evidence, advice = (
            f"{effect} These episodes are too few to confirm that.",
            f"Diagnose it on more episodes. {advice}",
        )
        return Remedy(cause=tried.cause, confirmed=False, evidence=evidence, advice=advice)
    if search.ending == "wiring suspected":
        evidence = f"{effect} That repair also makes it a better predictor, though another fault may remain."
        advice = f"In your adapter, {detail}, and then diagnose it again."
        return Remedy(cause="wiring", confirmed=False, evidence=evidence, advice=advice)
    if search.ignores_actions and not search.encoder_fails:
        evidence = f"It ignores its actions, so no value could steer it. {effect} So its value may fall short as well."
        advice = "Make its predictions follow the actions first, and then diagnose it again."
        return Remedy(cause="dynamics", confirmed=False, evidence=evidence, advice=advice)
    evidence = f"{effect} That points to its value, though its futures are wrong in open loop too."
    first = "encoder" if search.encoder_fails else "rewards, scores or goal distance"
    advice = f"Mend its {first} first, and then diagnose it again."
    return Remedy(cause="value", confirmed=False, evidence=evidence, advice=advice)


def _about_the_planner(search: CauseSearch) -> str:
    if search.lighter_search is not None:
        return f"The changes were tried with {search.lighter_search} candidates, with which it falls short too. "
    if search.stronger_planner is None:
        return ""
    does = "fails under" if search.oracle_fails else "is held back by"
    return (
        f"The oracle {does} this planner too, so the gap is to the oracle with {detail_of(search.stronger_planner)}. "
    )


def _conclusion(search: CauseSearch, rows: Sequence[Cause], remedy: Remedy | None) -> str:
    if search.ending in _WITHOUT_A_SEARCH:
        return _WITHOUT_A_SEARCH[search.ending].format(best=YARDSTICKS[search.yardstick])
    part = search.decisive.part if search.decisive else ""
    within = f", in its {part}" * (part not in ("", "dynamics", "policy head"))
    if remedy is None:
        sentences = [rows[0].message if rows else "No single cause was found, since no change could be tried."]
        sentences += [f"Note that {reason}." for reason in search.obstacles]
    elif remedy.confirmed:
        sentences = [f"Likeliest cause: {remedy.cause}{within}.", rows[0].message]
    else:
        sentences = [
            f"No single cause was confirmed, but it may be {remedy.cause}{within}.",
            remedy.evidence,
            remedy.advice,
        ]
    if remedy is None or remedy.cause != "wiring":
        sentences += [f"Its wiring looks wrong too. {each.message}" for each in rows[1:] if each.cause == "wiring"]
    return _about_the_planner(search) + " ".join(sentences)


def with_causes_in_words(record: RunRecord) -> RunRecord:
    if not isinstance(study := record.study, DiagnosisRecord) or not study.searches:
        return record
    causes, conclusions, remedies = [], {}, {}
    for search in study.searches:
        rows, remedy = list(_rows(search)), _remedy(search)
        causes += rows
        conclusions[search.model_id] = _conclusion(search, rows, remedy)
        if remedy is not None:
            evidence = _about_the_planner(search) + remedy.evidence
            remedies[search.model_id] = remedy.model_copy(update={"evidence": evidence})
    worded = study.model_copy(update={"causes": causes, "conclusions": conclusions, "remedies": remedies})
    return record.model_copy(update={"study": worded})
