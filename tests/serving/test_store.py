import errno
import os
import signal
import sys

import pytest

from bytemill.serving.errors import ReadOnly
from bytemill.serving.repository.layout import Repository
from bytemill.serving.repository.store import Store

FILE_SYSTEM_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime"}


def publish(repository, content, **options):
    store = Store(repository)
    upload = store.new_upload("m")
    upload.file.write_bytes(content)
    try:
        return store.publish("m", upload, **options)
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


def die_at(fatal_step):
    """Kill this process at one of its coming steps in the file system."""
    steps = iter(range(fatal_step))

    def count(event, _):
        if event in FILE_SYSTEM_EVENTS and next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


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

        def put_until_killed(fatal_step=fatal_step, repository=repository):
            die_at(fatal_step)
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


def test_a_kill_at_any_step_of_a_staged_put_never_makes_it_the_default(tmp_path):
    for fatal_step in range(200):
        repository = Repository(tmp_path / str(fatal_step), None, tmp_path / "scratch")
        repository.root.mkdir()
        publish(repository, b"old")

        def put_until_killed(fatal_step=fatal_step, repository=repository):
            die_at(fatal_step)
            publish(repository, b"new", stage=True)

        code = in_child(put_until_killed)
        contents = repository.read("m", repository.root / "m")
        assert contents.state.by_preference(contents.files) == [1]
        if code != -signal.SIGKILL:
            break
    assert (code, stored(repository)) == (0, {1: b"old", 2: b"new"})


@pytest.mark.parametrize("renames_fail", [False, True])
@pytest.mark.parametrize("number", [2, None])
def test_deleting_works_on_a_full_disk(tmp_path, number, renames_fail):
    """Nothing can be created until the deleted version's space is free."""
    repository = Repository(tmp_path / "models", None, tmp_path / "scratch")
    for version in "12":
        (repository.root / "m" / version).mkdir(parents=True)
        (repository.root / "m" / version / "model.onnx").write_text(version)

    def delete():
        with (repository.root / "m/2/model.onnx").open() as freed:

            def refuse(event, arguments):
                creates = event == "open" and arguments[2] & os.O_CREAT
                if (creates or (renames_fail and event == "os.rename")) and os.fstat(freed.fileno()).st_nlink:
                    raise OSError(errno.ENOSPC, "No space left on device")

            sys.addaudithook(refuse)
            Store(repository).delete("m", number)

    assert in_child(delete) == 0
    assert stored(repository) == ({1: b"1"} if number else {})
    assert publish(repository, b"new") == (3 if number else 1)
