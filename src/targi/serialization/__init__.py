"""Reading and writing of models and mined graphs, and the migration of files from earlier releases."""
