"""Which settings go with a pretrained encoder."""

from protocol.config.names import is_hub_model
from protocol.config.settings import Settings


def encoder_fault(settings: Settings) -> str | None:
    """The first reason why a run cannot have these settings."""
    model, task, hub = settings.model, settings.task, is_hub_model(settings.model.name)
    if task == "text" and not hub:
        return f"text needs a Hugging Face model, as OWNER/NAME or a folder, not {model.name}"
    if (hub or model.has_encoder) and task not in ("text", "images"):
        return f"an encoder such as {model.name} reads text (--text COLUMN) or pictures only"
    if model.lora and (not hub or model.freeze or model.features or settings.cuda_graphs):
        return "model.lora needs a Hugging Face model, and neither model.freeze nor cuda_graphs"
    if model.lora_alpha != 1 and not model.lora:
        return "model.lora_alpha goes with model.lora"
    if hub and not model.lora and not (model.freeze and model.features):
        return f"{model.name} is either frozen, or trained with --set model.lora=RANK"
    if model.features and not (model.freeze and (hub or model.pretrained)):
        return "model.features needs --pretrained and model.freeze"
    if model.normalization and (hub or task in ("tables", "arrays")):
        return "model.normalization goes with pictures, and a model that is not Hugging Face's"
    if model.max_tokens and task != "text":
        return "model.max_tokens goes with text"
    if model.resolution and not (task == "images" and model.has_encoder):
        return "model.resolution goes with a frozen or LoRA encoder of pictures; see data.size"
    return None
