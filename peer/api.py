"""What a user's own method, task or codec imports. See own-method.md, own-task.md and codecs.md in docs/."""

from pydantic import Field

from peer.codecs.codec import Change, Codec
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
    "Change",
    "Codec",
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
