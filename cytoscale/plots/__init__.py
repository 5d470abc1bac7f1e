"""Figures. Each function takes results, and accepts and returns matplotlib objects."""
