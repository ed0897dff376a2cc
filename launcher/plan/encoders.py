"""What follows from naming a pretrained encoder: it is frozen, unless LoRA is asked for."""

from launcher.plan.request import value_at
from protocol.config.names import MODELS, is_hub_model
from protocol.config.presets import FROZEN, LORA, Tree
from protocol.errors import InputError


def encoder_defaults(tree: Tree) -> Tree:
    """`tree` is what the user asked for, over the method's and the task's defaults."""
    name, pretrained, freeze, features, lora = (
        value_at(tree, f"model.{key}") for key in ("name", "pretrained", "freeze", "features", "lora")
    )
    name = name or ""
    if isinstance(name, str) and is_hub_model(name):
        if pretrained not in (None, "default"):
            raise InputError(f"--model {name} brings its own weights; leave out --pretrained")
        if lora and tree["method"] == "moments":
            raise InputError("moments needs a frozen encoder, so it does not go with model.lora")
        return LORA if lora else FROZEN
    if not pretrained or tree["task"] != "images" or False in (freeze, features):
        return {}
    return FROZEN if tree["method"] == "moments" or features or (freeze and name in MODELS) else {}
