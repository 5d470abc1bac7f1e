"""Figures. Each function takes results, and accepts and returns matplotlib objects."""

from cytoscale.plots.populations import cluster_heatmap, trend, volcano
from cytoscale.plots.prediction import (
    calibration,
    held_out_scores,
    precision_recall,
    predictor_comparison,
    roc,
    split_shares,
    subject_overlap,
)
from cytoscale.plots.prediction_curves import grid_search, loss_curves, marker_curve, sample_curve

__all__ = [
    "calibration",
    "cluster_heatmap",
    "grid_search",
    "held_out_scores",
    "loss_curves",
    "marker_curve",
    "precision_recall",
    "predictor_comparison",
    "roc",
    "sample_curve",
    "split_shares",
    "subject_overlap",
    "trend",
    "volcano",
]
