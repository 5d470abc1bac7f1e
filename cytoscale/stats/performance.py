"""How well predictions match outcomes.

Measures take `weights`, (resamples, examples), so that a bootstrap is one call. A measure that is
undefined, as AUROC is for one class, is NaN.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RESAMPLES = 1000


def bootstrap_weights(units: NDArray[np.int64], rng: np.random.Generator) -> Floats:
    """Return how often each example is drawn when whole units, such as subjects, are resampled."""
    distinct, unit_of = np.unique(units, return_inverse=True)
    n = len(distinct)
    return rng.multinomial(n, np.full(n, 1 / n), RESAMPLES)[:, unit_of].astype(float)


def _by_score(weights: Floats, is_case: NDArray, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the distinct scores, falling, and the weight of cases and of others at each."""
    order = np.argsort(-scores, kind="stable")
    distinct, starts = np.unique(-scores[order], return_index=True)
    cases, others = (
        np.add.reduceat((weights * chosen)[:, order], starts, axis=1)
        for chosen in (is_case, ~is_case)
    )
    return -distinct, cases, others


def _ranking(weights: Floats, is_case: NDArray, scores: Floats) -> tuple[Floats, Floats]:
    """Return AUROC, and AUPRC as average precision."""
    _, cases, others = _by_score(weights, is_case, scores)
    found, false = cases.cumsum(axis=1), others.cumsum(axis=1)
    auroc = (others * (found - cases / 2)).sum(axis=1) / (found[:, -1] * false[:, -1])
    return auroc, (cases * found / np.maximum(found + false, 1)).sum(axis=1) / found[:, -1]


def measures(
    kind: str, weights: Floats, targets: Floats, predicted: Floats, calls: NDArray
) -> dict[str, Floats]:
    """Return each measure, the main one first, for predictions (examples, outputs).

    `calls` holds the class given to each example. Several classes are each set against the rest.
    """

    def mean(values: NDArray, among: NDArray | bool = True) -> Floats:
        chosen = weights * among
        return (chosen * values).sum(axis=1) / chosen.sum(axis=1)

    with np.errstate(divide="ignore", invalid="ignore"):
        if kind == "continuous":
            x, y = (v - mean(v)[:, None] for v in (predicted[:, 0], targets))
            error = mean((predicted[:, 0] - targets) ** 2)
            spread = np.where(mean(y * y) > 1e-24, mean(y * y), np.nan)
            correlation = mean(x * y) / np.sqrt(mean(x * x) * spread)
            return {"R²": 1 - error / spread, "RMSE": np.sqrt(error), "Pearson r": correlation}
        truth = targets[:, None] == ([1] if kind == "binary" else np.arange(predicted.shape[1]))
        each = [_ranking(weights, *pair) for pair in zip(truth.T, predicted.T, strict=True)]
        auroc, auprc = np.mean(each, axis=0)
        found = {"AUROC": auroc, "AUPRC": auprc, "Brier": mean(((predicted - truth) ** 2).sum(1))}
        correct = calls == targets
        if kind == "classes":
            return found | {"accuracy": mean(correct)}
        is_case = truth[:, 0]
        return found | {
            "sensitivity": mean(correct, is_case),
            "specificity": mean(correct, ~is_case),
        }


def main_measure(kind: str, targets: Floats, predicted: Floats) -> float:
    """Return AUROC, or R² for a continuous outcome."""
    found = measures(kind, np.ones((1, len(targets))), targets, predicted, targets)
    return next(iter(found.values())).item()


def paired_p(model: Floats, rival: Floats) -> float:
    """Return the share of resamples in which the rival is at least as good, with one added."""
    defined = ~np.isnan(model - rival)
    return ((rival >= model).sum() + 1) / (defined.sum() + 1)


def best_threshold(is_case: NDArray, scores: Floats) -> float:
    """Return the threshold with the highest sensitivity plus specificity, midway in its gap."""
    if is_case.all() or not is_case.any() or np.ptp(scores) == 0:
        return 0.5
    distinct, (cases,), (others,) = _by_score(np.ones((1, len(scores))), is_case, scores)
    best = np.argmax((cases.cumsum() / cases.sum() - others.cumsum() / others.sum())[:-1])
    return float(distinct[best : best + 2].mean())


def calibration(is_case: NDArray, scores: Floats) -> Floats:
    """Return (bins, 3): the mean score, the share of cases and the size of equally full bins."""
    bins = np.array_split(np.argsort(scores, kind="stable"), np.clip(len(scores) // 10, 1, 10))
    return np.array([[scores[rows].mean(), is_case[rows].mean(), len(rows)] for rows in bins])
