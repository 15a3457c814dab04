"""Which version is the default after any mix of pushes, promotions and rollbacks."""

import pytest

from bytemill.serving.repository.state import ModelState


def play(steps, state=None, present=()):
    """The default after each step. The state goes through its stored form every time."""
    state, present, defaults = state or ModelState(), list(present), []
    for step in steps.split():
        action, _, named = step.partition(":")
        if action in ("push", "stage"):
            present.append(max(present, default=0) + 1)
            state = state.changed(staged=(*state.staged, present[-1])) if action == "stage" else state
        elif action == "promote":
            state = state.promoted(int(named), present)
        elif action == "delete":
            present.remove(int(named))
            state = state.without(int(named))
        else:
            state = state.rolled_back(int(named or state.by_preference(present)[1]), present)
        state = ModelState.model_validate_json(state.model_dump_json(exclude_defaults=True))
        defaults.append(state.by_preference(present)[0])
    return defaults


@pytest.mark.parametrize(
    ("steps", "defaults"),
    [
        ("push push back push back", [1, 2, 1, 3, 1]),
        ("push push back push push back back", [1, 2, 1, 3, 4, 3, 1]),
        ("push push push back:1 push back", [1, 2, 3, 1, 4, 1]),
        ("push push back back:2 push back", [1, 2, 1, 2, 3, 2]),
        ("push stage push back promote:2", [1, 1, 3, 1, 2]),
        ("push stage push promote:2 push back back back", [1, 1, 3, 2, 4, 2, 3, 1]),
        ("push push stage back promote:3 back", [1, 2, 2, 1, 3, 1]),
        ("push push push back:1 delete:1", [1, 2, 3, 1, 2]),
        ("push stage stage promote:3 promote:2 delete:2", [1, 1, 1, 3, 2, 3]),
    ],
)
def test_the_default_version(steps, defaults):
    assert play(steps) == defaults


def test_the_first_release_rejected_a_range():
    state = ModelState.model_validate_json('{"identity":"a","last_version":3,"rollback_to":1,"rollback_from":3}')
    assert state.by_preference([1, 2, 3]) == [1, 2, 3]
    assert play("push push back back", state, [1, 2, 3]) == [4, 5, 4, 1]
    assert play("stage promote:4 back", state, [1, 2, 3]) == [1, 4, 1]
