"""Figures. Each function takes results, and accepts and returns matplotlib objects."""

from cytoscale.plots.populations import cluster_heatmap, trend, volcano

__all__ = ["cluster_heatmap", "trend", "volcano"]
