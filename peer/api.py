"""What a user's own method or task imports. See docs/own-method.md and docs/own-task.md."""

from pydantic import Field

from peer.data.records import Dataset, Samples
from peer.learning.batches import Augmentation, Batch
from peer.learning.models import head
from peer.methods.method import Method, Peer, Received, Round
from peer.tasks.task import Task
from protocol.config.presets import PRESETS
from protocol.config.strict import Strict as Settings
from protocol.errors import InputError

__all__ = [
    "PRESETS",
    "Augmentation",
    "Batch",
    "Dataset",
    "Field",
    "InputError",
    "Method",
    "Peer",
    "Received",
    "Round",
    "Samples",
    "Settings",
    "Task",
    "head",
]
