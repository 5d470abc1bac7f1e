"""Only `values.transform_of`, which the examples of release 0.1.0 import from here."""
