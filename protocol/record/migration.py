"""How files of an earlier format are read. What is not named here has kept its form, and only gained keys.

Up to format 2, a set had no edition and no seal, a fact no author, and a link was never a detour. All are
read as they stand, since those runs have no signing keys. Their long pauses do not count as absences.
"""

from typing import Any

from protocol.config.spec import FORMAT

PREPROCESSING_1 = {"version": 1}  # format 1 stored none; this has pictures read as they were then


def check_version(where: object, version: object, error: type[Exception] = OSError) -> None:
    if version not in range(1, FORMAT + 1):
        raise error(f"{where} has format {version}; this Remnant reads formats 1 to {FORMAT}")


def checkpoint_state(version: int, state: dict[str, Any], tensors: list[str]) -> dict[str, Any]:
    """A checkpoint's JSON in today's form. `tensors` are the names of its arrays.

    Format 1 kept `relay`'s terms as `optimizer.iterate`, `optimizer.drift.ID` and `optimizer.speed.ID`.
    """
    if version > 1:
        return state
    learner = dict(state["learner"])
    links = {int(peer): [["mixed_in", round]] for peer, round in learner.pop("mixed_in").items()}
    method: dict[str, Any] = {}
    for name in tensors:
        match name.split("."):
            case ["optimizer", "iterate"]:
                method["iterate"] = {"tensor": name, "in_place": True}
            case ["optimizer", term, peer]:
                links.setdefault(int(peer), []).append([term, {"tensor": name}])
    method["links"] = {"dict": [[peer, {"dict": terms}] for peer, terms in links.items()]}
    node = state["node"] | {"strategy": {"age": state["node"]["age"]}}
    return state | {"node": node, "learner": learner | {"method": method}}


def settings_as_agreed(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Without what format 4 added, so that an earlier run's digests and invitations still hold."""
    if version > 3:
        return settings
    return settings | {"train": {key: value for key, value in settings["train"].items() if key != "boost"}}


def inputs_file(version: int) -> str:
    """The name of the inputs in a bundle's shard."""
    return "images.npy" if version == 1 else "inputs.npy"
