"""An encoder with LoRA's trained matrices and a head. Its frozen weights are in memory once a machine."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from peer.data.cache import writable_cache
from peer.learning import features
from peer.learning.precision import has_fast_bfloat16, low_precision
from protocol.config.settings import ModelSettings

TRAINED_TOKENS = 512  # whose activations are held at once


def add_adapters(encoder: nn.Module, settings: ModelSettings) -> None:
    """Beside every linear layer; in a network without any, beside every plain convolution."""
    import peft
    from transformers.pytorch_utils import Conv1D

    layers = {name: layer for name, layer in encoder.named_modules() if "pooler" not in name}
    targets = [name for name, layer in layers.items() if isinstance(layer, nn.Linear | Conv1D)] or [
        name for name, layer in layers.items() if isinstance(layer, nn.Conv2d) and layer.groups == 1
    ]
    config = peft.LoraConfig(
        r=settings.lora, lora_alpha=settings.lora_alpha, use_rslora=True, target_modules=targets
    )
    with warnings.catch_warnings(action="ignore"):  # that it transposes for GPT-2's layers
        peft.inject_adapter_in_model(config, encoder)
    for tensor in (*adapters_of(encoder).values(), *encoder.buffers()):
        tensor.data = tensor.data.float() if tensor.is_floating_point() else tensor.data
    encoder.eval()


def adapters_of(encoder: nn.Module) -> dict[str, nn.Parameter]:
    return {
        name.replace(".", "/"): tensor for name, tensor in encoder.named_parameters() if tensor.requires_grad
    }


def merge_adapters(encoder: nn.Module, settings: ModelSettings, trained: nn.ParameterDict) -> None:
    """Add what was trained to the weights of an encoder without adapters."""
    from peft.tuners.lora import LoraLayer

    add_adapters(encoder, settings)
    for name, tensor in adapters_of(encoder).items():
        tensor.data = trained[name].data
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            encoder.set_submodule(name, layer.get_base_layer())


def share_frozen(encoder: nn.Module, digest: str) -> None:
    """Map the frozen weights from a file in the cache, in the types in which this processor multiplies."""
    folder = writable_cache("encoders")  # without it, float32 weights stay mapped from the model's own file
    fast = folder and has_fast_bfloat16("cpu") and not torch.cuda.is_available()
    low = torch.bfloat16 if fast else torch.float32
    multiplied = {
        id(layer.weight)
        for layer in encoder.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) or type(layer).__name__ == "Conv1D"
    }
    frozen = {name: tensor for name, tensor in encoder.named_parameters() if not tensor.requires_grad}

    def converted() -> dict[str, Tensor]:
        return {
            n: t.data.to(low if id(t) in multiplied else torch.float32).contiguous()
            for n, t in frozen.items()
        }

    if folder:
        path = folder / f"{features.key_of((digest, low, list(frozen)))}.safetensors"
        features.write_once(path, lambda: save(converted()))
    for name, tensor in (load_file(path) if folder else converted()).items():
        frozen[name].data = tensor


class AdaptedModel(nn.Module):
    """It holds only what is trained. The encoder is no part of it, and never leaves evaluation mode.

    `split` gives a batch's vectors, which of its rows are real, and their tokens or pixels.
    """

    def __init__(
        self,
        encoder: nn.Module,
        head: nn.Linear,
        split: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
        encoder_inputs: Callable[[Tensor], Tensor],
        head_inputs: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        self.adapters, self.head = nn.ParameterDict(adapters_of(encoder)), head
        self._split, self._head_inputs = split, head_inputs

        def encode(samples: Tensor) -> Tensor:
            if next(encoder.parameters()).device != samples.device:
                with torch.inference_mode(False):
                    encoder.to(samples.device)
            # The fused attention's backward pass is slow on a CPU, by two thirds of a step's time.
            plain = samples.is_cpu and torch.is_grad_enabled()
            with low_precision(samples.device.type), sdpa_kernel(SDPBackend.MATH) if plain else nullcontext():
                vectors: Tensor = encoder(encoder_inputs(samples))
            return vectors

        self._encode = encode

    def forward(self, stored: Tensor) -> Tensor:
        vectors, places, samples = self._split(stored)
        batches = list(features.by_length(samples, places, TRAINED_TOKENS))
        # A large batch is done again, part by part, in the backward pass.
        again = len(batches) > 1 and torch.is_grad_enabled()
        for among in batches:
            batch = features.trimmed(samples[among])
            found = checkpoint(self._encode, batch, use_reentrant=False) if again else self._encode(batch)
            vectors = vectors.index_copy(0, among, found)
        outputs: Tensor = self.head(self._head_inputs(vectors))
        return outputs
