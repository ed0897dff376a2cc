"""From a run's settings to its codec's class."""

from peer.codecs.codec import Codec
from peer.codecs.quantized import Quantized
from peer.codecs.top_k import TopK
from peer.plugins import load_class
from protocol.config.settings import Settings

BUILT_IN: dict[str, type[Codec]] = {"quantized": Quantized, "top-k": TopK}  # `dense` keeps no copies at all


def codec_class(settings: Settings) -> type[Codec]:
    name = settings.exchange.codec
    return BUILT_IN.get(name) or load_class(name, Codec)  # type: ignore[type-abstract]
