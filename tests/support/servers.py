"""Small servers on loopback, for probes to ask."""

import socketserver
import threading
from contextlib import contextmanager


@contextmanager
def serving(answer, *, udp=False, address="127.0.0.1", port=0, tls=None):
    """`answer` takes a connection, or a datagram for which it gives replies. Yields the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if udp:
                for reply in answer(self.request[0]):
                    self.request[1].sendto(reply, self.client_address)
            elif tls:
                with tls.wrap_socket(self.request, server_side=True) as connection:
                    answer(connection)
            else:
                answer(self.request)

    class Server(socketserver.ThreadingUDPServer if udp else socketserver.ThreadingTCPServer):
        allow_reuse_address = True

        def handle_error(self, *_):
            """A probe may hang up at any time."""

    with Server((address, port), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


def replying(reply, requests=None):
    def answer(connection):
        request = connection.recv(4096)
        if requests is not None:
            requests.append(request)
        connection.sendall(reply)

    return answer


OK = b"HTTP/1.1 200 OK\r\n\r\nhello"
