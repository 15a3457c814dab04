"""Runs on Arm, under counter.c: `python counted.py MODEL FEEDS` has one run of the model counted."""

import os
import pickle
import sys
from pathlib import Path

import bytemill

if __name__ == "__main__":
    model, feeds = bytemill.load(sys.argv[1]), pickle.loads(Path(sys.argv[2]).read_bytes())
    model.run(feeds)  # plans the run
    os.getppid()
    model.run(feeds)
    os.getppid()
