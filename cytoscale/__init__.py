"""Cohort-scale flow and mass cytometry."""
