import os
import socket

import pytest

from bytemill.serving.peers import user_of


@pytest.mark.parametrize(
    ("listens_on", "connects_to"), [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
)
def test_a_connection_has_its_programs_user_until_that_closes_it(listens_on, connects_to):
    if ":" in connects_to and not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    with socket.create_server((listens_on, 0), family=socket.AF_INET6 if ":" in listens_on else socket.AF_INET) as ours:
        client = socket.create_connection((connects_to, ours.getsockname()[1]))
        with client, ours.accept()[0] as accepted:
            ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
            assert user_of(*ends) == os.geteuid()
            client.close()
            assert user_of(*ends) is None
