"""One folder for each verb. Verbs never import each other."""
