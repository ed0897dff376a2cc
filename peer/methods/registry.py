"""From a run's settings to its method's class.

Settings such as `synthetic.use` and `train.drift` go with any method. Each is carried out by a small subclass
of `Method`, which is put beneath the method that the run names.
"""

import inspect
from collections.abc import Iterator

from peer.methods.anchors import Anchors
from peer.methods.augment import Augment, OwnSetOnly
from peer.methods.balance import BalancedLoss
from peer.methods.distillation import Distillation
from peer.methods.epidemic import Epidemic
from peer.methods.method import Method
from peer.methods.moments import Moments
from peer.methods.momentum_tracking import MomentumTracking
from peer.methods.qg_momentum import QuasiGlobalMomentum
from peer.methods.relay import CentredGradient, CorrectedUpdate, Relay
from peer.methods.replay import Replay
from peer.methods.whitening import WhitenedGradient
from peer.plugins import load_class
from protocol.config.plugin import plugin_of
from protocol.config.settings import Settings
from protocol.errors import InputError

# The other names in `PRESETS` are D-PSGD with other settings.
BUILT_IN: dict[str, type[Method]] = {
    "relay": Relay,
    "moments": Moments,
    "qg-momentum": QuasiGlobalMomentum,
    "momentum-tracking": MomentumTracking,
    "epidemic": Epidemic,
}
_SET_USES = {"merge": Augment, "only": OwnSetOnly, "anchors": Anchors, "replay": Replay}
_HOOKS = [name for name, value in vars(Method).items() if inspect.isfunction(value)]
# A hook that is only reached through others.
_CALLERS = {"sample_losses": "loss", "pull": "mix", "loss": "train_step"}
_CALLERS |= {"adjust_gradient": "train_step", "step": "train_step"}


def method_class(settings: Settings) -> type[Method]:
    name = settings.method
    named = load_class(name, Method) if plugin_of(name) else BUILT_IN.get(name, Method)
    if named.needs_rounds and settings.exchange.strategy != "rounds":
        raise InputError(
            f"{settings.method_label} needs synchronous rounds, not {settings.exchange.strategy} exchange"
        )
    if settings.trades_statistics and named.condense is Method.condense:
        raise InputError("synthetic.use=statistics is for a method that makes its own, such as moments")
    parts: list[type[Method]] = []
    for setting, part, hooks in _asked_for(settings):
        if not issubclass(named, part):
            parts.append(part)
        if setting not in named.handles:
            _check_reached(named, part, hooks, f"{setting} does not go with {settings.method_label}")
    bases = dict.fromkeys([named, *parts])
    lowest = [base for base in bases if not any(issubclass(other, base) for other in bases.keys() - {base})]
    return lowest[0] if len(lowest) == 1 else type(named.__name__, tuple(lowest), {})


def _asked_for(settings: Settings) -> Iterator[tuple[str, type[Method], list[str]]]:
    """Each setting that is switched on, with the class and the hooks that carry it out."""
    train, exchange = settings.train, settings.exchange
    parts: dict[str, tuple[object, type[Method]]] = {
        "train.balance": (train.balance, BalancedLoss),
        "train.shield": (train.shield, BalancedLoss),
        "train.margin": (train.margin, BalancedLoss),
        "synthetic.fade": (settings.synthetic.fade != 0, BalancedLoss),
        "train.distil": (train.distil, Distillation),
        "train.whiten": (train.whiten, WhitenedGradient),
        "train.centre": (train.centre, CentredGradient),
        "train.drift": (train.drift, CorrectedUpdate),
        "train.averaging": (train.averaging, CorrectedUpdate),
        "exchange.gain": (exchange.gain != 1, CorrectedUpdate),
        "exchange.momentum": (exchange.momentum, CorrectedUpdate),
        "synthetic.use": (settings.synthetic.use != "off", _SET_USES.get(settings.synthetic.use, Method)),
    }
    for setting, (is_on, part) in parts.items():
        if is_on:
            yield setting, part, [hook for hook in _HOOKS if getattr(part, hook) is not getattr(Method, hook)]
    own = {
        "train.optimizer": (train.optimizer != "sgd", "step"),
        "train.momentum": (train.momentum, "step"),
        "train.clip": (train.clip, "adjust_gradient"),
        "train.weight_decay": (train.weight_decay, "adjust_gradient"),
        "train.prior": (train.prior, "adjust_gradient"),
        "train.prox": (train.prox, "adjust_gradient"),
    }
    yield from ((setting, Method, [hook]) for setting, (is_on, hook) in own.items() if is_on)
    if exchange.overlap:  # a mix() that starts from what was sent would undo the steps taken since
        yield "exchange.overlap", Method, ["share", "mix"]


def _check_reached(named: type[Method], part: type[Method], hooks: list[str], problem: str) -> None:
    """Refuse a setting that would do nothing, as the method replaces a hook and never calls what it replaced.

    A method that derives from `part` has chosen what to keep of it.
    """
    if part is not Method and issubclass(named, part):
        return
    for owner in (base for base in named.__mro__ if base not in part.__mro__ and base is not Replay):
        for hook in hooks:
            for replaced, needed in ((hook, "super"), (_CALLERS.get(hook), hook)):
                function = vars(owner).get(replaced or "")
                if function and not {"super", needed} & set(inspect.unwrap(function).__code__.co_names):
                    raise InputError(
                        f"{problem}: its {replaced}() replaces what carries that setting out. Call "
                        f"super().{replaced}() there, or name the setting in the class's `handles`"
                    )
