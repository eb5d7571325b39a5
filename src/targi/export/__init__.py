"""Export of review decisions: a corrected copy of the user's own files, or a change set for a database."""
