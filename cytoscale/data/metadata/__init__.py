"""The sample sheet's columns, as verbs use them."""
