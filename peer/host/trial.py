"""A rehearsal of the run's method and task in one process, so that mistakes show before any peer starts."""

import json

import numpy as np

from peer.codecs.copies import Copies
from peer.data.records import Samples
from peer.learning.arrivals import Arrival
from peer.learning.evaluation import evaluate
from peer.learning.flat import FlatModel
from peer.learning.learner import Learner
from peer.methods.method import Method
from peer.methods.registry import method_class
from peer.privacy.budget import Budget
from peer.privacy.coverage import check_covered
from peer.tasks.task import Condensed, Task
from protocol.config.sizes import ITEM_BYTES, MODEL, ArrayForm, SetFormat
from protocol.config.spec import RunSpec
from protocol.errors import InputError, WireError
from protocol.wire.payload import all_finite, forms_of, join

TRIAL_SAMPLES = 64


def rehearse(
    spec: RunSpec, task: Task, model: FlatModel, shard: Samples
) -> tuple[dict[str, ArrayForm], SetFormat]:
    """The tensors that the method shares, and the form of its set. It spoils `model`.

    A user's method, task or codec goes through what a run with churn would ask of it.
    """
    samples = _some(shard, task)
    learner = Learner(method_class(spec), task, model, 0, samples)
    if spec.privacy.epsilon is not None:
        check_covered(learner.method)
    learner.train(0, 0, (), frozenset())
    shared = _check_shared(spec, learner, learner.outcome()[1])
    if "codec" in spec.plugins:
        _try_codec(spec, learner, shared)
    if spec.plugins.keys() & {"method", "task"}:
        _play_rounds(spec, task, learner, samples, shared)
    return shared, learner.method.set_format()


def _some(shard: Samples, task: Task) -> Samples:
    """A few of the shard's samples, or zeros where there are none."""
    if len(shard):
        return shard.take(np.arange(TRIAL_SAMPLES) % len(shard))
    schema = task.schema
    inputs = np.zeros((TRIAL_SAMPLES, *schema.shape), schema.dtype)
    return Samples(inputs, np.zeros((TRIAL_SAMPLES, *schema.label.shape), schema.label.dtype))


def _check_shared(spec: RunSpec, learner: Learner, arrays: dict[str, np.ndarray]) -> dict[str, ArrayForm]:
    shared, method, name = forms_of(arrays), type(learner.method), spec.method_label
    if not shared or any(form.dtype not in ITEM_BYTES for form in shared.values()):
        raise InputError(f"{name}: share() must give one or more tensors, of floats, integers or booleans")
    if MODEL in shared and shared[MODEL] != (spec.model.wire, (len(learner.model.values),)):
        raise InputError(f'{name}: share() may give only the whole model, like model.values, as "model"')
    if MODEL not in shared and spec.exchange.strategy != "rounds":
        raise InputError(f'{name}: a {spec.exchange.strategy} run needs the whole "model" from share()')
    own_mixing = (method.mix, method.pull) != (Method.mix, Method.pull) and spec.method != "relay"
    if spec.exchange.strategy == "federated" and own_mixing and method.adopt is Method.adopt:
        raise InputError(f"{name} has its own mixing, which a federated run never calls; that calls adopt()")
    return shared


def _try_codec(spec: RunSpec, learner: Learner, shared: dict[str, ArrayForm]) -> None:
    """A second instance, which has encoded nothing, must make the same of each message. One has no change."""
    sender, receiver = (Copies(spec, shared, learner.model) for _ in range(2))
    for round, steps in enumerate((0, 1, 1)):
        learner.train(min(round, spec.train.rounds - 1), steps, (), frozenset())
        if not all_finite((arrays := learner.outcome()[1]).values()):
            return  # the run will say that it diverges
        difference = sender.publish(round, {name: arrays[name] for name in shared}, learner.own_moves)
        message = join(list(sender.own.arrays.values())) if difference is None else difference
        try:
            receiver.follow(0, sender.own.sequence, message, difference is not None)
        except WireError as error:
            raise InputError(
                f"{spec.plugins['codec'].label}: decode() must depend on the message alone, "
                f"but a neighbour would find: {error}"
            ) from None
        saved: dict[str, np.ndarray] = {}
        sender.load_state_dict(saved, json.loads(json.dumps(sender.state_dict(saved))))


def _play_rounds(
    spec: RunSpec, task: Task, learner: Learner, samples: Samples, shared: dict[str, ArrayForm]
) -> None:
    """Copies of the peer itself are its neighbours. Their number changes, and one round has none."""
    if spec.synthetic.use != "off":
        made = _check_set(task, learner.method.set_format(), _condensed(learner.method, samples))
        unpacked = Samples(learner.method.unpack(made.inputs), made.labels)
        for origin in (0, 1):
            learner.add_set(origin, unpacked, task.counts(samples.labels).tolist())
    for round, count in enumerate((3, 0, 1)):
        neighbours = range(1, count + 1)
        learner.train(min(round, spec.train.rounds - 1), 1, neighbours, frozenset({1} if count == 0 else ()))
        arrays = learner.outcome()[1]
        if forms_of(arrays) != shared:
            raise InputError(
                f"{spec.method_label}: share() must give the same tensors in every round, "
                f"but gave {shared}, and then {forms_of(arrays)}"
            )
        learner.mix([Arrival(peer, 1 / (count + 1), arrays, len(samples)) for peer in neighbours])
        learner.take_metrics()
        saved, state = learner.state_dict()
    learner.load_state_dict(saved, json.loads(json.dumps(state)))
    learner.adopt([Arrival(1, 1.0, arrays | {MODEL: learner.whole_model()}, len(samples))])
    evaluate(learner.model, task, samples)


def _condensed(method: Method, samples: Samples) -> Condensed:
    """Nothing leaves a rehearsal, so it spends no budget."""
    if (epsilon := method.run.privacy.epsilon) is None:
        return method.condense(samples, 0)
    return method.condense_privately(samples, method.task.counts(samples.labels), Budget.of(epsilon), 0)


def _check_set(task: Task, form: SetFormat, made: Condensed) -> Samples:
    samples = made.samples
    if samples.inputs.dtype != form.dtype or not form.allows(samples.inputs.shape[1:]):
        raise InputError(f"{task.run.task}: condense() must give {form.dtype} inputs of {form.most}")
    if forms_of({"": samples.labels})[""] != (
        task.schema.label.dtype,
        (len(samples.inputs), *task.schema.label.shape),
    ):
        raise InputError(f"{task.run.task}: condense() must give each input a label like the real ones")
    return samples
