"""`serve`: a supervisor, scoring workers, and a trainer that learns and reports."""
