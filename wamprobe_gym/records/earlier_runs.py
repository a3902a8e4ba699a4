"""Laying out a `summary.json` of version 1 or 2 as today's. Those kept sentences where today's keeps facts."""

from typing import Any

_FIELDS = {
    "open_loop": ("position_groups", "by_step", "examples", "unpictured"),
    "closed_loop": ("budget_sweep", "offline_correlation"),
    "diagnosis": ("causes", "conclusions", "remedies"),
    "ranking": ("standings",),
    "robustness": ("changes",),
    "policies": ("agreement",),
}
# Their first note was the report's opening, which is now worded from the study's record.
_OPENED_BY_A_NOTE = ("ranking", "robustness", "libero_suite")
_NO_FUTURES = "the model emits actions and predicts no futures"
_NO_LEAD = "the oracle shows no lead over the best blind control"
_CANT_TELL = "This task or planner can't tell"


def _study(run: dict[str, Any]) -> dict[str, Any]:
    study = {name: run[name] for name in ("kind", *_FIELDS.get(run["kind"], ())) if name in run}
    if model_id := run["settings"].get("model", run["settings"].get("world model")):
        study["model_id"] = model_id
    return study | {"variations": [each["model_id"] for each in run["models"][1:]]}


def upgraded_summary(body: dict[str, Any]) -> dict[str, Any]:
    run, opening = body["run"], int(body["run"]["kind"] in _OPENED_BY_A_NOTE)
    skips = {(each["model_id"], each["reason"]) for each in run.get("skipped", ())}
    models = [
        each | {"plans": (name, _NO_FUTURES) not in skips, "held_to_controls": (name, _NO_LEAD) in skips}
        for each in run["models"]
        for name in [each["model_id"]]
    ]
    record = run | {
        "study": _study(run),
        "notes": [{"name": "as worded", "values": {"text": text}} for text in run.get("notes", [])[opening:]],
        "models": models,
    }
    return body | {
        "run": record,
        "notes": body["notes"][opening:],
        "note_metrics": [""] * len(body["notes"][opening:]),
        "findings": [each | {"statement": each["message"].split("? No. ", 1)[-1]} for each in body["findings"]],
        "undecidable": [
            name for name, own in body.get("reasons", {}).items() if any(_CANT_TELL in text for text in own.values())
        ],
        "profile": body.get("profile") and upgraded_summary(body["profile"]),
    }
