"""Run part of a test in another process."""

import multiprocessing


def in_a_fork(action):
    """Fail if the action raises, crashes or hangs in a forked child, which starts with no other thread."""
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(timeout=60)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
