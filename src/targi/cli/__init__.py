"""The command line, with one module for each command.

Cyclopts derives a command's name, flags and help from its function's name, parameters and docstring. Every command's
module is imported at startup, so it defers slow imports until the command runs.
"""
