"""The cache that threads share."""

from bytemill.caches import SharedCache


def test_the_oldest_entries_go_when_either_limit_is_passed():
    cache = SharedCache(3, 10, len)
    for word in ("a", "b", "c", "d"):
        cache.keep(word, word)
    assert sorted(cache) == ["b", "c", "d"]
    cache.keep("long", "x" * 9)
    assert sorted(cache) == ["d", "long"] and cache.currsize == 10
    assert cache.keep("too long", "x" * 11) == "x" * 11 and "too long" not in cache


def test_a_writer_that_never_finishes_holds_nobody_up():
    """The child of a fork can find the lock held by a thread that it does not have."""
    cache = SharedCache(3)
    cache.keep("old", 1)
    with cache._writing:
        assert (cache["old"], cache.keep("new", 2)) == (1, 2)
