"""Numerics on arrays, with no knowledge of files, stores or graphs."""
