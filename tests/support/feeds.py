"""Servers on loopback that answer as Mastodon, X and Jetstream do."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, urlsplit

from websockets.sync.server import serve

from floodline_common.times import format_time


@contextmanager
def http_api(answer):
    """`answer(path, query)` gives a JSON body, or (status, headers, body). The server has `.url` and `.requests`.

    The body of a POST or PUT is in the query, under that word.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            query = dict(parse_qsl(address.query))
            if self.command != "GET":
                query[self.command] = self.rfile.read(int(self.headers["Content-Length"])).decode()
            server.requests.append((address.path, query, self.headers.get("Authorization")))
            reply = answer(address.path, query)
            status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def do_POST(self):
            self.do_GET()

        def do_PUT(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def jetstream(frames, hang_up=False):
    """Sends each client those of `frames` whose kind it asks for. The server has `.url` and `.queries`."""

    def talk(connection):
        server.queries.append(query := parse_qs(urlsplit(connection.request.path).query))
        for frame in frames:
            kind = frame.get("payload", {}).get("$type", "").partition("#")[2] if isinstance(frame, dict) else ""
            if not kind or kind in query.get("kinds", [kind]):
                connection.send(frame if isinstance(frame, str) else json.dumps(frame))
        if not hang_up:
            for _ in connection:
                raise AssertionError("a data frame from the client closes a real stream")

    with serve(talk, "127.0.0.1", 0) as server:
        server.url, server.queries = f"ws://127.0.0.1:{server.socket.getsockname()[1]}", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def commit(did, rkey, text=None, seen=None, written=None, second_format=False):
    """A new post, or without text its deletion."""
    seen = seen or time.time()
    change = {"operation": "delete" if text is None else "create", "collection": "app.bsky.feed.post", "rkey": rkey}
    if text is not None:
        change["record"] = {"$type": "app.bsky.feed.post", "text": text, "createdAt": format_time(written or seen)}
    if not second_format:
        return {"did": did, "time_us": round(seen * 1e6), "kind": "commit", "commit": change}
    kind = "network.bsky.jetstream.subscribeEvents#commit"
    return {"$type": "message", "payload": {"$type": kind, "seq": 1, "did": did, "time": format_time(seen), **change}}


def account_deleted(did, seen, second_format=False):
    event = {"did": did, "account": {"did": did, "active": False, "status": "deleted"}}
    if not second_format:
        return {**event, "time_us": round(seen * 1e6), "kind": "account"}
    kind = "network.bsky.jetstream.subscribeEvents#account"
    return {"$type": "message", "payload": {"$type": kind, "seq": 1, "time": format_time(seen), **event}}
