"""What the options of all verbs share, and those of the commands that are not verbs."""
