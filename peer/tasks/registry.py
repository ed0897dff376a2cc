"""From a run's settings to its task and its model."""

from torch import nn

from peer.learning import models
from peer.learning.state import seeded
from peer.plugins import blamed_on, call_function, load_class
from peer.tasks.adapted import Adapted
from peer.tasks.arrays import Arrays
from peer.tasks.frozen import Frozen
from peer.tasks.images import Images
from peer.tasks.tables import Tables
from peer.tasks.task import Task
from peer.tasks.text import Text
from peer.tasks.tokens import Tokens
from protocol.config.plugin import plugin_of
from protocol.config.settings import Settings
from protocol.config.sizes import Schema
from protocol.errors import InputError

BUILT_IN: dict[str, type[Task]] = {"images": Images, "tables": Tables, "arrays": Arrays, "text": Text}
BUILT_IN["tokens"] = Tokens  # only exports name it


def make_task(settings: Settings, schema: Schema | None = None) -> Task:
    if settings.model.has_encoder:
        return (Adapted if settings.model.lora else Frozen)(settings, schema)
    if not plugin_of(settings.task):
        if settings.task not in BUILT_IN:
            raise InputError(f"unknown task {settings.task!r}; use {', '.join(BUILT_IN)} or file.py:Class")
        return BUILT_IN[settings.task](settings, schema)
    with seeded(settings.seed), blamed_on(settings.task):  # what it draws must be the same in every process
        return load_class(settings.task, Task)(settings, schema)


def build_model(task: Task) -> nn.Module:
    """A new model for the task, the same for the same seed. The global generators are left as they were."""
    with seeded(task.run.seed):
        return task.model() if task.run.model.has_encoder else named_model(task)


def named_model(task: Task) -> nn.Module:
    name, schema = task.run.model.name, task.schema
    if plugin_of(name):
        module = call_function(name, schema.shape, schema.outputs)
    elif name == "default":
        name = task.run.task
        with blamed_on(name):
            module = task.model()
    else:
        return models.build(name, schema.shape, schema.outputs)
    return models.tried(module, name, task.inputs(models.blank_batch(schema)), len(schema.classes))
