"""Scores of classification and of regression."""

from typing import Any

import numpy as np


def regression(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
    """With several numbers a sample, their errors are pooled. R² needs labels that differ."""
    errors = predicted.astype(np.float64) - labels
    squared, variance = np.square(errors).mean(), labels.astype(np.float64).var(axis=0).mean()
    r2 = 1 - squared / variance if variance else None
    return {"r2": r2, "rmse": np.sqrt(squared), "mae": np.abs(errors).mean()}


def classification(predicted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
    return scores(np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes))


def scores(confusion: np.ndarray) -> dict[str, Any]:
    """Scores in percent. Rows of `confusion` are true classes and columns are predictions.

    As in scikit-learn, precision, recall, specificity and F1 are plain means over the classes that
    occur as truth or as prediction, with 0 for an undefined ratio, and balanced accuracy is the mean
    recall of the classes that have samples. `class_recall` is a list, with `None` for the others.
    """
    counts = np.asarray(confusion, dtype=np.float64)
    hits, actual, predicted, total = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0), counts.sum()
    occurs = actual + predicted > 0
    recall = _percent(hits, actual)
    return {
        "accuracy": float(100 * hits.sum() / total) if total else 0.0,
        "balanced_accuracy": _mean(recall[actual > 0]),
        "precision": _mean(_percent(hits, predicted)[occurs]),
        "recall": _mean(recall[occurs]),
        "specificity": _mean(_percent(total - actual - predicted + hits, total - actual)[occurs]),
        "f1": _mean(_percent(2 * hits, actual + predicted)[occurs]),
        "class_recall": [float(value) if n else None for value, n in zip(recall, actual, strict=True)],
    }


def _percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(100 * part, whole, out=np.zeros(len(whole)), where=whole > 0)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
