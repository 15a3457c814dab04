import pytest

import bytemill

from .harness import using


@pytest.fixture(params=bytemill.available_isas())
def isa(request):
    """Each instruction set in turn, with two threads."""
    with using(request.param, threads=2):
        yield request.param
