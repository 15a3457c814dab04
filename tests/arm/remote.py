"""The functions that the tests call both here and on Arm. As a program, it answers pickled calls on standard input."""

import pickle
import sys
import tempfile
import traceback
from pathlib import Path

import bytemill


def load(content, **options):
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(content)
        return bytemill.load(file.name, **options)


def run_file(content, requests, **options):
    model = load(content, **options)
    return [model.run(feeds) for feeds in requests]


def convert(folder, precision):
    with tempfile.TemporaryDirectory() as scratch:
        bytemill.convert(folder, path := Path(scratch, "model.onnx"), precision=precision)
        return path.read_bytes()


def unpacked(trial):
    return trial.build().unpack()


def serve(calls, replies):
    while calls.peek(1):
        function, arguments, options = pickle.load(calls)
        try:
            reply = function(*arguments, **options), None
        except BaseException:  # which pytest's failures are
            reply = None, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    serve(sys.stdin.buffer, replies)
