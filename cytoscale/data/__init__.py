"""What verbs read from a store: values, gates, metadata and saved fits."""
