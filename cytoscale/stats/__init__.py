"""Tests between groups of subjects, many measurements at a time. Nothing here knows of cells."""
