"""Reading graphs from files, and writing results.

`load.py` is the entry point. An input passes through these stages:

1. `input_files` expands a path, glob or archive into files.
2. `formats` picks one of the `readers`, which opens each file as one or more `InputTable`s.
3. `schema` finds the header and decides what each column is, and which id spaces there are. It makes every guess.
4. `encoded_columns` reads those columns, dictionary-encoded.
5. `triples` and `node_tables` convert them to triples and to nodes, with the columns that `attributes` parses.
6. `fact_filter` applies the `where` option.
"""
