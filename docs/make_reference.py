"""Write the API reference and the environment cards from the docstrings, so that they read in a clone."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

import gymnasium as gym

from wamprobe_gym.envs.planar.base_env import PlanarEnv
from wamprobe_gym.harness.options import OPTIONS, Options

DOCS = Path(__file__).parent
MARK = "<!-- make_reference.py writes what lies between these two marks -->\n"
SECTIONS = {
    "Studies": "diagnose mend rank_models record evaluate baselines evaluate_closed_loop evaluate_action_chunks "
    "evaluate_robustness evaluate_libero_suite rank_policies imagine export_table render_video scorecard",
    "Records": "Result Experience BranchLog Goals Scorecard",
    "Models": "from_step from_latent from_recurrent WAMAdapter ActionPredictorAdapter ModelCapabilities Context "
    "Prediction",
    "Snapshots, tasks and errors": "snapshot restore check_snapshot Snapshot TaskSpec register_family WamprobeError "
    "SnapshotError ModelError",
}
WITHOUT_CONSTRUCTOR = {
    *SECTIONS["Records"].split(),
    "WAMAdapter",
    "ActionPredictorAdapter",
    "Planner",
    "PlanningProblem",
    "Stepped",
}
WITHOUT_CONSTRUCTOR |= {"Snapshot", "Context", "Branches", "Decision", "WamprobeError", "SnapshotError", "ModelError"}


def markdown(thing):
    """A docstring, with its lists of arguments as bullets. The shared options stand once, in a table of their own."""
    text = re.sub(r"\n {8}", " ", inspect.cleandoc(thing.__doc__ or ""))
    for name, declared in OPTIONS.items():
        text = text.replace(f"\n    {name}: {declared.help}", "") if hasattr(thing, "shared_options") else text
    text = re.sub(r"(?m)^(Args|Attributes):\n", "", text).replace("Raises:\n", "It raises:\n\n")
    return re.sub(r"(?m)^ {4}([\w*]+): ", r"- `\1`: ", text)


def call(name, function):
    signature = inspect.signature(function)
    kept = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{inspect.Signature(kept)}".replace("<factory>", "...")


def members(kind):
    for name, member in vars(kind).items():
        if not name.startswith("_") and isinstance(member, property | cached_property):
            yield name, markdown(member)
        elif not name.startswith("_") and inspect.isroutine(member):
            yield call(name, getattr(kind, name)), markdown(getattr(kind, name))


def entry(module, name):
    thing = getattr(import_module(module), name)
    if not callable(thing):
        return f"### `{name}`\n\n`{thing!r}`"
    parts = [f"### `{name}`", "" if name in WITHOUT_CONSTRUCTOR else f"`{call(name, thing)}`", markdown(thing)]
    parts += [f"**`{member}`**: {text}" for member, text in members(thing) if text] if inspect.isclass(thing) else []
    return "\n\n".join(filter(None, parts))


def shared_options():
    rows = [f"| `{name}` | `{getattr(Options(), name)!r}` | {declared.help} |" for name, declared in OPTIONS.items()]
    return [
        "## Shared options",
        "Each study takes those that its signature shows. Its entry names only the ones that mean more there.",
        "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows]),
    ]


def api():
    sections = [(title, "wamprobe_gym", names.split()) for title, names in SECTIONS.items()]
    for module in ("wamprobe_gym.wrappers", "wamprobe_gym.planners", "wamprobe_gym.models"):
        sections.append((f"`{module}`", module, import_module(module).__all__))
    entries = (
        part for title, module, names in sections for part in (f"## {title}", *(entry(module, each) for each in names))
    )
    return [*shared_options(), *entries]


def cards():
    envs = {
        name: gym.make(f"wamprobe/{name}-v0").unwrapped
        for name in ("PointMass", "BlockPush", "GripperCatch", "OccludedObject")
    }
    return [markdown(PlanarEnv).partition("\n\n")[2], *(f"### {name}\n\n{markdown(env)}" for name, env in envs.items())]


def pages():
    for name, parts in (("api.md", api()), ("environments.md", cards())):
        before, _, after = (DOCS / name).read_text().split(MARK)
        yield DOCS / name, MARK.join([before, "\n" + "\n\n".join(parts) + "\n\n", after])


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
