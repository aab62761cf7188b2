"""The socket on which Drydock's Prefect server listens."""

import socket

from drydock.deployments.server_process import listen


def test_accepted_connections_send_each_reply_at_once():
    with listen(0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
