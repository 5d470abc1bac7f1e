"""Figures. Each function takes results, and accepts and returns matplotlib objects."""

from cytoscale.plots.explanation import (
    composition,
    confirmation,
    forest,
    gate_sequence,
    gating_tree,
    named_share,
    tsne,
)
from cytoscale.plots.explanation_model import (
    cell_pca,
    delta_y_check,
    filter_activation,
    heterogeneity,
    marker_correlations,
    marker_importance,
    stability,
    tree_elbow,
    variance_decomposition,
)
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
    "cell_pca",
    "cluster_gating",
    "cluster_heatmap",
    "composition",
    "confirmation",
    "correlation_heatmap",
    "delta_y_check",
    "evidence_heatmap",
    "filter_activation",
    "forest",
    "gate_comparison",
    "gate_sequence",
    "gating_tree",
    "grid_search",
    "held_out_scores",
    "heterogeneity",
    "loss_curves",
    "marker_correlations",
    "marker_curve",
    "marker_importance",
    "movement",
    "named_share",
    "precision_recall",
    "predictor_comparison",
    "qc_dots",
    "relative_rmse",
    "roc",
    "sample_curve",
    "split_shares",
    "stability",
    "stacked_histograms",
    "subject_overlap",
    "tree_elbow",
    "trend",
    "tsne",
    "variance_decomposition",
    "volcano",
]
