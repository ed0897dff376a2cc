"""The host's steps on a trained model: export and predict."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from peer.host.model_trial import is_own_model
from peer.learning.evaluation import in_batches, predictions_of
from peer.learning.pretrained import load_fitting, read_weights
from peer.learning.state import unsaved_tensors
from peer.runtime.formats import run_schema, stored_schema
from peer.runtime.initial import restore_unsaved
from peer.tasks.export import write_export
from peer.tasks.predict import predict as predict_files
from peer.tasks.program import load_program
from peer.tasks.registry import build_model, make_task
from peer.tasks.task import Task
from protocol.config.presets import overlay
from protocol.config.settings import Settings
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.exported import PROGRAM, is_export, read_description
from protocol.record.folder import RunFolder


def _trained(arguments: argparse.Namespace) -> tuple[Task, nn.Module]:
    run, (node,) = RunFolder(arguments.folder), arguments.peers
    spec = run.read_spec()
    spec = RunSpec.checked(
        overlay(spec.model_dump(), Bundle(run.path).encoder_settings(spec), arguments.local)
    )
    task, weights = make_task(spec, run_schema(run, node)), run.peer(node).model
    model = build_model(task)
    if is_own_model(spec) and not stored_schema(run):
        _refuse_lost_tensors(task, model)
    restore_unsaved(model, run)
    load_fitting(model, read_weights(weights), f"{weights} does not fit {spec.model.name}")
    return task, model.eval()


def _refuse_lost_tensors(task: Task, model: nn.Module) -> None:
    """In format 1, each peer drew its own random tensors outside the state dict, and none were stored."""
    other = make_task(task.run.model_copy(update={"seed": task.run.seed ^ 1}), task.schema)
    again = unsaved_tensors(build_model(other))
    if lost := [name for name, tensor in unsaved_tensors(model).items() if not tensor.equal(again[name])]:
        raise InputError(f"the model's {lost[0]} is random, and version 0.2 did not store it; train again")


def export(arguments: argparse.Namespace) -> None:
    write_export(*_trained(arguments), arguments.out)


def predict(arguments: argparse.Namespace) -> dict[str, Any]:
    paths = [Path(name) for name in json.loads(arguments.inputs.read_text())]
    if not is_export(arguments.folder):
        task, model = _trained(arguments)
        return predict_files(task, partial(predictions_of, model, task), paths)
    settings, schema = read_description(arguments.folder)
    task = make_task(Settings.checked(overlay(settings.model_dump(), arguments.local)), schema)
    program = load_program(arguments.folder / PROGRAM)

    def run_program(stored: Tensor) -> Tensor:
        found: Tensor = program(task.to_program_inputs(stored))
        return found

    return predict_files(task, partial(in_batches, run_program, program, task), paths)
