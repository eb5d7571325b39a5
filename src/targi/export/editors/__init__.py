"""One editor for each file format. Each copies a file's decompressed content with a `TableEdit` applied."""
