"""A fitted registration, and what other verbs must know of it."""
