"""Each method and task, as the settings in which it differs from plain D-PSGD on pictures."""

from typing import Any

Tree = dict[str, Any]


def overlay(*layers: Tree) -> Tree:
    """Merge trees of settings; later ones win."""
    merged: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both = isinstance(below, dict) and isinstance(value, dict)
            merged[key] = overlay(below, value) if both else value  # type: ignore[arg-type]
    return merged


def nested(key: str, value: Any) -> Tree:
    """The tree that holds one value, under a dotted key."""
    section, dot, rest = key.partition(".")
    return {section: nested(rest, value) if dot else value}


# Sets for the whole network, replayed beside real samples. Switched on by `synthetic.use`.
_RELAYED: Tree = {"synthetic": {"hops": 12, "recipe": "fast", "shift": 0.09, "scale": 0.2}}
_THESIS: Tree = overlay(
    _RELAYED,
    {"train": {"rounds": 50, "local_steps": None, "batch_size": 32}, "synthetic": {"batch_size": 32}},
)
_MOMENTUM: Tree = {"train": {"local_steps": 1, "batch_size": 24, "momentum": 0.9}}

PRESETS: dict[str, Tree] = {
    "relay": overlay(
        _RELAYED,
        {
            "train": {
                "rounds": 200,
                "local_steps": 1,
                "batch_size": 16,
                "lr": 0.12,
                "warmup": 5,
                "decay": 0.5,
                "clip": 10,
                "weight_decay": 0.001,
                "whiten": 32,
                "boost": 4,
                "averaging": 0.1,
                "settle": 40,
                "drift": 0.7,
                "balance": True,
                "shield": 0.01,
                "margin": 0.5,
                "distil": 1,
                "shift": 0.06,
                "flip": None,  # planning keeps this only for data that is known to allow it
            },
            "synthetic": {"use": "replay", "weight": 0.7, "fade": None},
            "exchange": {"mixing": "degree-sum", "gain": 1.4, "momentum": 0.6, "repair": True, "catch_up": 5},
        },
    ),
    "moments": {
        "method_settings": {"shrinkage": 0.1, "ridge": 1.0},
        "model": {"freeze": True},
        "train": {"local_steps": 1},
        "synthetic": {"use": "statistics", "hops": 12},
        "exchange": {"repair": True},
    },
    "dpsgd": {},
    "augment": {"synthetic": {"use": "merge"}},
    "anchors": {"synthetic": {"use": "anchors"}},
    "linear-anchors": {"synthetic": {"use": "anchors", "linear": True}},
    "qg-momentum": _MOMENTUM,
    "momentum-tracking": _MOMENTUM,
    "epidemic": {"exchange": {"partners": "random", "mixing": "uniform"}},
    "choco": {"exchange": {"codec": "top-k", "gain": 0.4}},
    "gossip": overlay(_THESIS, {"topology": "full", "exchange": {"strategy": "gossip", "repair": True}}),
    "federated": overlay(_THESIS, {"exchange": {"strategy": "federated"}}),
    "standalone": _THESIS,
    "centralized": _THESIS,
}

_NOT_PICTURES: Tree = {"data": {"source": ""}, "model": {"name": "default"}}

# What each task changes in any method's settings. A user's task starts from those of `arrays`.
TASK_PRESETS: dict[str, Tree] = {
    "images": {},
    "tables": overlay(_NOT_PICTURES, {"model": {"name": "mlp"}}),
    "arrays": _NOT_PICTURES,
    "text": overlay(_NOT_PICTURES, {"model": {"name": "sentence-transformers/all-MiniLM-L6-v2"}}),
}

# What a pretrained encoder changes: frozen, with its vectors computed once; or with LoRA's small matrices.
FROZEN: Tree = {"model": {"freeze": True, "features": True}, "train": {"centre": False}}
LORA: Tree = {"model": {"freeze": False, "features": False}, "train": {"centre": False}, "cuda_graphs": False}

# Rows of numbers are cheap. Their classes are often lopsided, and count as they occur.
_RELAY_ON_NUMBERS: Tree = {
    "train": {
        "lr": 0.3,
        "boost": 1,
        "batch_size": 48,
        "clip": 3,
        "weight_decay": 0,
        "prior": 10,
        "balance": "samples",
    },
    "synthetic": {"batch_size": 24},
}

# `relay` wherever its links can be coded. Mixing amplifies the rounding, so it is a little calmer.
_CODED_RELAY: Tree = {
    "train": {"drift": 0.4},
    "exchange": {"codec": "quantized", "coarseness": 4.5, "retention": 0.15, "gain": 1.2, "momentum": 0.5},
}

# Weight decay would pull pretrained weights towards zero, and so away from what they know.
_RELAY_FINE_TUNING: Tree = {"train": {"weight_decay": 0}}

# `relay` without whitening, for long runs and encoders. Formats 1 and 2 had it for all runs, so a sweep that
# was begun then finds its runs by these values.
_PLAIN: Tree = {
    "train": {"lr": 0.05, "warmup": 30, "clip": 30, "whiten": 0, "boost": 1, "settle": 0, "weight_decay": 0},
    "synthetic": {"fade": 0},
}
_PLAIN_RELAY: dict[str, Tree] = {
    "images": overlay(_PLAIN, {"train": {"centre": True}}),
    "text": _PLAIN,
    **dict.fromkeys(("tables", "arrays"), overlay(_PLAIN, {"train": {"lr": 0.25, "clip": 3}})),
}

# What suits one method on one task, over both their presets.
_PAIR_PRESETS: dict[tuple[str, str], Tree] = {
    ("relay", "tables"): _RELAY_ON_NUMBERS,
    ("relay", "arrays"): _RELAY_ON_NUMBERS,
    ("moments", "tables"): {"model": {"name": "linear"}},  # the inputs themselves are the features
    ("moments", "arrays"): {"model": {"name": "linear"}},
}


def preset_of(
    method: str, task: str = "images", *, plain: bool = False, pretrained: bool = False, coded: bool = True
) -> Tree:
    """The defaults of a built-in method on a built-in task. The three flags matter to `relay` alone."""
    layers = [PRESETS.get(method, {}), TASK_PRESETS.get(task, {}), _PAIR_PRESETS.get((method, task), {})]
    if method == "relay":
        layers.append(_PLAIN_RELAY[task] if plain else _RELAY_FINE_TUNING if pretrained else {})
        layers.append(_CODED_RELAY if coded else {})
    return overlay(*layers)
