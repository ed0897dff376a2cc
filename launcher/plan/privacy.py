"""Which privacy budget a run has where the user named none, and what a budget changes in its settings."""

from collections.abc import Iterator
from pathlib import Path

from launcher.plan import request
from launcher.plan.questions import Questions
from protocol.config.presets import Tree, overlay
from protocol.config.settings import Settings
from protocol.config.spec import RunSpec
from protocol.record.folder import RunFolder
from protocol.record.ledger import Ledger
from protocol.record.roster import learners, read_roster

DEFAULT_EPSILON = 8.0
NEARLY_SPENT = 0.97  # of ε

# Rounds on the sets alone. All classes are then alike, whether their holders are there or not.
ON_SETS: Tree = {"train.margin": 0, "train.shield": 0, "train.distil": 0, "synthetic.fade": 0}
ON_SETS |= {
    "synthetic.weight": 1,
    "synthetic.batch_size": 32,
    "synthetic.shift": 0.06,
    "synthetic.scale": 0.1,
}
# `relay` on pictures. Peers that all train on the same sets stay together, and bear long steps.
ON_PICTURE_SETS: Tree = {"train.lr": 0.5}
# `relay` on a frozen encoder's vectors. The head must not fit the noise around each class's mean.
ON_VECTOR_SETS: Tree = {
    "train.whiten": 0,
    "train.lr": 1,
    "train.weight_decay": 0.02,
    "synthetic.batch_size": 128,
}
# DP-SGD. Its noise is the same for any batch, and clipped gradients are far shorter than whole ones.
BATCH_SIZE, STEP_LENGTH = 64, 0.2


def with_budget(asked: Tree, apart: bool) -> Tree:
    """`apart` says that the members run on several machines, or in containers."""
    defaults: Tree = {}
    if apart and request.value_at(asked, "data.folders"):
        defaults = {"epsilon": DEFAULT_EPSILON}
    if path := asked.get("from_run"):  # a guarantee does not lapse in silence
        before = RunFolder(Path(path)).read_spec().privacy
        defaults |= before.model_dump(include={"epsilon", "delta"}) if before.epsilon is not None else {}
    return overlay({"privacy": defaults}, asked) if defaults else asked


def suited_to_budget(settings: Settings, asked: Tree, questions: Questions) -> Settings:
    """A method's constants suit real samples. Those that neither the user nor a plug-in chose give way."""
    if settings.privacy.epsilon is None:
        return settings
    changes: Tree = {}
    train = settings.train
    if settings.synthetic.use == "replay" and not settings.training_share:
        is_relay = train.optimizer == "sgd" and not train.momentum and train.averaging
        changes = ON_SETS | (
            ON_PICTURE_SETS if is_relay and train.whiten and settings.task == "images" else {}
        )
        changes |= ON_VECTOR_SETS if is_relay and settings.model.features else {}
    elif settings.training_share:
        changes = {"train.batch_size": BATCH_SIZE}
        if settings.synthetic.use == "off":  # with no samples to measure, whitening only slows the steps
            changes["train.whiten"] = 0
        if settings.training_share == 1 and train.optimizer == "sgd" and not train.averaging:
            changes["train.lr"] = round(STEP_LENGTH * (1 - train.momentum) / settings.privacy.clip, 8)
    changes = changes | {"train.boost": 1}  # the rates above were chosen without it
    chosen = [asked]
    for role in settings.plugins.keys() & {"method", "task"}:
        chosen += map(request.layer, questions.describe(role, getattr(settings, role)).defaults)
    left = {key: new for key, new in changes.items() if all(request.value_at(t, key) is None for t in chosen)}
    return Settings.checked(overlay(settings.model_dump(), request.layer(left)))


def with_stable_split(tree: Tree, asked: Tree) -> Tree:
    """Under a budget, no sample may decide whether another is trained on."""
    is_private = request.value_at(tree, "privacy.epsilon") is not None
    if is_private and request.value_at(tree, "data.folders") and not request.value_at(asked, "data.holdout"):
        return overlay(tree, {"data": {"holdout": "content"}})
    return tree


def of_the_earlier_run(spec: RunSpec) -> Iterator[tuple[str, str]]:
    """Warnings about what `--from` means for a budget."""
    if not spec.from_run:
        return
    run, epsilon = RunFolder(Path(spec.from_run)), spec.privacy.epsilon
    before = run.read_spec()
    if before.privacy.epsilon is None and epsilon is not None:
        text = "the earlier run had no privacy budget, so no guarantee covers the samples that were in it"
        yield "uncovered", text
    elif before.privacy.epsilon is not None and epsilon is None:
        yield (
            "uncovered",
            "this run ends the earlier one's privacy guarantee for the samples in both",
        )
    elif epsilon is not None:
        ledgers = (Ledger.read(Ledger.path(run.peer(node))) for node in learners(*read_roster(run, before)))
        if count := sum(not ledger or ledger.epsilon >= NEARLY_SPENT * epsilon for ledger in ledgers):
            text = (
                f"{count} of the earlier run's members have spent ε = {epsilon:g}. If they take part, they "
                "teach only by their earlier sets; a larger --epsilon gives them the difference"
            )
            yield "budget-spent", text
