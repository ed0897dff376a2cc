"""Which methods, tasks and models a privacy budget can cover. Each refusal names the way out."""

from collections.abc import Iterable

import torch
from torch import nn

from peer.learning.evaluation import outputs_of
from peer.learning.flat import FlatModel
from peer.learning.state import seeded
from peer.methods.method import Method
from peer.tasks.task import Task
from protocol.errors import InputError

# The hooks that a method without privacy is given real samples in, as it trains.
_SEEING_HOOKS = ("training_samples", "train_step", "loss", "sample_losses")
_SET_HOOKS = ("condense", "set_format", "unpack")
_OR_NONE = "or give --epsilon none, which promises nothing"


def check_covered(method: Method) -> None:
    """Refuse a private run that would leak, or that would leave a part of a user's code out in silence."""
    run = method.run
    if run.synthetic.use != "off":
        for name, owner in ((run.method_label, method), (run.task, method.task)):
            if hook := _unmatched(type(owner), _SET_HOOKS, "condense_privately"):
                raise InputError(
                    f"{name} has its own {hook}(), which no privacy budget covers. Write "
                    f"condense_privately() too (docs/privacy.md), set synthetic.use=off, {_OR_NONE}"
                )
    if run.training_share and (obstacle := obstacle_to_training(method)):
        raise InputError(obstacle)
    if run.plugins.keys() & {"model", "task"} and not run.model.has_encoder:
        _check_outputs_are_apart(method.task, method.model)


def obstacle_to_training(method: Method) -> str | None:
    """Why DP-SGD cannot train this model by this method, if it cannot."""
    run, model = method.run, method.model
    on_sets = "train on synthetic sets alone (--method relay, with privacy.training=0)"
    if hook := _unmatched(type(method), _SEEING_HOOKS, "private_losses"):
        return (
            f"{run.method_label} has its own {hook}(), which is given no real sample under a privacy budget. "
            f"Write private_losses() too (docs/privacy.md), {on_sets}, {_OR_NONE}"
        )
    layers = [layer for layer in model.module.modules() if layer.training]
    normalizes = any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in layers)
    if normalizes or len(model.statistics):
        what = "uses batch normalization" if normalizes else "keeps running statistics"
        return (
            f"{run.model.name} {what}, which no privacy budget covers on real samples. Use a model with "
            f"group normalization, such as resnet20, set model.freeze=true, {on_sets}, {_OR_NONE}"
        )
    return None


def can_vectorize(method: Method) -> bool:
    """Whether all the code of a sample's loss is known to suit `torch.vmap`, and to remember nothing."""
    run = method.run
    own_loss = any(_users_hooks(type(method), [hook]) for hook in ("private_losses", "sample_losses"))
    return not (run.plugins.keys() & {"model", "task"} or run.model.lora or own_loss)


def _users_hooks(kind: type, hooks: Iterable[str]) -> list[str]:
    """Those of `hooks` that a user's class has written."""
    users = [base for base in kind.__mro__ if not base.__module__.startswith(("peer.methods", "peer.tasks"))]
    return [hook for hook in hooks if any(hook in vars(base) for base in users)]


def _unmatched(kind: type, hooks: Iterable[str], private_hook: str) -> str | None:
    return None if _users_hooks(kind, [private_hook]) else next(iter(_users_hooks(kind, hooks)), None)


def _check_outputs_are_apart(task: Task, model: FlatModel) -> None:
    """Scores and features are taken in batches. There, one sample must not change another's outputs."""
    with seeded(0):
        inputs = task.example_inputs(7).numpy()
    outputs = []
    for batch in ([0, 1, 2, 3], [0, 4, 5, 6]):
        with seeded(0):
            outputs.append(outputs_of(model.module.eval(), task, inputs[batch], model.device)[0])
    model.train()
    if not torch.allclose(outputs[0], outputs[1], rtol=1e-4, atol=1e-6, equal_nan=True):
        raise InputError(
            "in evaluation mode, the model's outputs for a sample depend on the others in its batch, which "
            f"no privacy budget covers. Normalize each sample by itself, {_OR_NONE}"
        )
