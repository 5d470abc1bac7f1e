"""The user's own per-cell variables."""
