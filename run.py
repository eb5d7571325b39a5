"""Run `targi train` from a checkout."""

import sys

from targi.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
