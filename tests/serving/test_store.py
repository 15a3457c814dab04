import os
import signal
import sys

import pytest

from bytemill.serving.errors import ReadOnly
from bytemill.serving.repository.layout import Repository
from bytemill.serving.repository.store import Store

FILE_SYSTEM_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime"}


def publish(repository, content):
    store = Store(repository)
    upload = store.new_upload("m")
    upload.file.write_bytes(content)
    try:
        return store.publish("m", upload)
    finally:
        upload.discard()


def in_child(work):
    """The exit code of a process that does `work`."""
    if not (pid := os.fork()):
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def stored(repository):
    files = repository.read("m", repository.root / "m").files
    return {number: file.path.read_bytes() for number, file in files.items()}


@pytest.mark.parametrize("before", [{}, {1: b"old"}], ids=["first", "next"])
def test_a_kill_at_any_step_of_a_put_leaves_the_old_state_or_the_new(tmp_path, before):
    after, outcomes = before | {len(before) + 1: b"new"}, []
    for fatal_step in range(200):
        repository = Repository(tmp_path / str(fatal_step), None, tmp_path / "scratch")
        repository.root.mkdir()
        for content in before.values():
            publish(repository, content)

        def put_until_killed(steps=iter(range(fatal_step)), repository=repository):  # noqa: B008
            def count(event, _):
                if event in FILE_SYSTEM_EVENTS and next(steps, None) is None:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(count)
            publish(repository, b"new")

        code = in_child(put_until_killed)
        outcomes.append(stored(repository))
        assert outcomes[-1] in (before, after)
        assert publish(repository, b"later") == len(outcomes[-1]) + 1
        if code != -signal.SIGKILL:
            break
    assert (code, outcomes[0], outcomes[-2]) == (0, before, after)


def test_a_folder_without_write_permission_is_read_only(tmp_path):
    repository = Repository(tmp_path, None, tmp_path / "scratch")
    publish(repository, b"old")
    tmp_path.chmod(0o555)

    def put_as_another_user():
        os.chdir(tmp_path)
        if os.getuid() == 0:
            os.setuid(65534)
        repository.root = type(tmp_path)()
        with pytest.raises(ReadOnly):
            publish(repository, b"new")
        assert stored(repository) == {1: b"old"}

    assert in_child(put_as_another_user) == 0
    tmp_path.chmod(0o755)
