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
from cytoscale.plots.registration import (
    cluster_gating,
    correlation_heatmap,
    evidence_heatmap,
    movement,
    qc_dots,
    relative_rmse,
)
from cytoscale.plots.registration_cells import gate_comparison, stacked_histograms

__all__ = [
    "calibration",
    "cluster_gating",
    "cluster_heatmap",
    "correlation_heatmap",
    "evidence_heatmap",
    "gate_comparison",
    "grid_search",
    "held_out_scores",
    "loss_curves",
    "marker_curve",
    "movement",
    "precision_recall",
    "predictor_comparison",
    "qc_dots",
    "relative_rmse",
    "roc",
    "sample_curve",
    "split_shares",
    "stacked_histograms",
    "subject_overlap",
    "trend",
    "volcano",
]
