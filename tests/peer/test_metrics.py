import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from peer.tasks.metrics import scores


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_scores_equal_scikit_learns(pairs):
    truth, guess = np.array(pairs).T
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, guess, average="macro", zero_division=0
    )
    negatives = [metrics.recall_score(truth != c, guess != c, zero_division=0) for c in {*truth, *guess}]
    expected = {
        "accuracy": metrics.accuracy_score(truth, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
        "precision": precision,
        "recall": recall,
        "specificity": np.mean(negatives),
        "f1": f1,
    }
    ours = scores(metrics.confusion_matrix(truth, guess, labels=range(5)))
    del ours["class_recall"]
    assert ours == pytest.approx({key: 100 * value for key, value in expected.items()})


def test_a_class_without_samples_has_no_recall():
    assert scores(np.array([[3, 1, 0], [0, 0, 0], [0, 0, 2]]))["class_recall"] == [75.0, None, 100.0]


def test_no_samples_still_make_valid_json():
    assert json.loads(json.dumps(scores(np.zeros((2, 2), int)), allow_nan=False))["accuracy"] == 0
