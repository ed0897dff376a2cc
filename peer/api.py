"""What a user's own method or task imports. See docs/own-method.md and docs/own-task.md."""

from pydantic import Field

from peer.data.records import Dataset, Samples
from peer.learning.batches import Augmentation, Batch
from peer.learning.models import head
from peer.methods.method import Method, Peer, Received, Round
from peer.privacy.budget import Budget
from peer.tasks.task import Condensed, Task
from protocol.config.sizes import SetFormat
from protocol.config.strict import Strict as Settings
from protocol.errors import InputError

__all__ = [
    "Augmentation",
    "Batch",
    "Budget",
    "Condensed",
    "Dataset",
    "Field",
    "InputError",
    "Method",
    "Peer",
    "Received",
    "Round",
    "Samples",
    "SetFormat",
    "Settings",
    "Task",
    "head",
]
