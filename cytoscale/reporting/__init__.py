"""The report's page, and what the verbs' sections and figures share."""
