import numpy as np
import pytest
import torch
from sklearn import metrics

from lit_loaders.classifier.scores import MultiLabelScores, SingleLabelScores
from lit_loaders.diagnostics.confusion import draw_confusion

pytestmark = pytest.mark.filterwarnings("ignore:.*y_pred contains classes|A single label")


def scored(kind, probabilities, labels):
    return kind(list(kind.summary(probabilities, labels)), [f"class {n}" for n in range(probabilities.shape[1])])


@pytest.mark.parametrize("classes", [2, 7, 1000])
def test_single_label_scores_agree_with_scikit_learn(classes):
    torch.manual_seed(classes)
    labels = torch.randint(max(2, classes - 2), (300,))  # some classes are only ever predicted
    probabilities = (torch.randn(300, classes) + 2 * torch.eye(classes)[labels]).softmax(1)
    scores, predicted, every = scored(SingleLabelScores, probabilities, labels), probabilities.argmax(1), range(classes)
    found = scores.metrics()
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    top5 = metrics.top_k_accuracy_score(labels, probabilities, k=5, labels=every) if classes > 5 else 1
    assert found["top5_accuracy"] == pytest.approx(top5)
    expected = metrics.precision_recall_fscore_support(labels, predicted, labels=every, zero_division=np.nan)
    table = [[one[name] for one in found["classes"].values()] for name in ("precision", "recall", "f1", "samples")]
    np.testing.assert_allclose(np.array(table, float), np.array(expected, float))
    matrix = metrics.confusion_matrix(labels, predicted, labels=every)
    assert scores.confusion() == {pair: matrix[pair] for pair in zip(*matrix.nonzero(), strict=True)}
    surest = torch.where(predicted != labels, probabilities.max(1).values, 0).topk(3).indices.tolist()
    assert [mistake.row for mistake in scores.mistakes(3)] == surest
    assert max(draw_confusion(scores.confusion(), scores.classes, table[3]).size) < 1100


def test_multi_label_scores_agree_with_scikit_learn():
    torch.manual_seed(0)
    labels = (torch.rand(200, 5) < torch.tensor([0.5, 0.3, 0.1, 0.05, 0])).float()
    probabilities = (torch.randn(200, 5) + 2 * labels - 1).sigmoid()
    scores = scored(MultiLabelScores, probabilities, labels)
    found, expected = (
        scores.metrics(),
        metrics.average_precision_score(labels[:, :4], probabilities[:, :4], average=None),
    )
    assert [one["average_precision"] for one in found["classes"].values()] == pytest.approx([*expected, None])
    assert found["mean_average_precision"] == pytest.approx(expected.mean())
    assert found["exact_match"] == pytest.approx(metrics.accuracy_score(labels, probabilities > 0.5))
    assert scores.confusion()[0, 0] == (labels[:, 0] * (probabilities[:, 0] > 0.5)).sum()
    assert scores.mistakes(1)[0].row == (probabilities - labels).abs().max(1).values.argmax()
