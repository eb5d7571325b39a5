"""One reader for each file format. Each opens its input as a list of `InputTable`s."""
