"""As much of Google Cloud Storage's JSON API as gcsfs needs, for one bucket on 127.0.0.1."""

import contextlib
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Object(NamedTuple):
    data: bytes
    generation: int
    metadata: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def _describe(self, name):
        data, generation, metadata = self.server.objects[name]
        return {
            "name": name,
            "size": len(data),
            "generation": str(generation),
            "metadata": metadata,
        }

    def _list(self, query):
        prefix, names = query.get("prefix", ""), sorted(self.server.objects)
        names = [name for name in names if name.startswith(prefix)]
        below = [x for x in names if query.get("delimiter") and "/" in x[len(prefix) :]]
        return {
            "kind": "storage#objects",
            "items": [self._describe(name) for name in names if name not in below],
            "prefixes": sorted({x[: x.index("/", len(prefix)) + 1] for x in below}),
        }

    def _upload(self, query, body):
        boundary = b"\n" + body.partition(b"\n")[0]
        notes, data = (part.partition(b"\n\n")[2] for part in body.split(boundary)[:2])
        name = (notes := json.loads(notes))["name"]
        now = str(self.server.objects[name].generation if name in self.server.objects else 0)
        if query.get("ifGenerationMatch", now) != now:
            return 412, {"error": {"code": 412, "message": "conditionNotMet"}}
        self.server.put(name, data, notes.get("metadata"))
        return 200, self._describe(name)

    def _answer(self, name, query, body):
        if self.command == "POST":
            return self._upload(query, body)
        if not name:
            return 200, self._list(query)
        if name not in self.server.objects:
            return 404, {"error": {"code": 404, "message": "notFound"}}
        if self.command == "DELETE":
            self.server.history.append(dict(self.server.objects))
            del self.server.objects[name]
            return 200, {}
        return 200, self.server.objects[name].data if "alt" in query else self._describe(name)

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        with self.server.lock:
            name = unquote(url.path.partition("/o/")[2])
            status, reply = self._answer(name, dict(parse_qsl(url.query)), body)
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with contextlib.suppress(ConnectionError):  # gcsfs asks two things, and needs one answer.
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_POST = do_DELETE = do_GET


class Bucket(ThreadingHTTPServer):
    """`objects` are by name, and `history` has them as they were before each change."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.history = {}, []
        self.lock, self._generations = threading.RLock(), itertools.count(1)

    def put(self, name, data, metadata=None):
        with self.lock:
            self.history.append(dict(self.objects))
            self.objects[name] = Object(data, next(self._generations), metadata or {})
            return self.objects[name]


@contextlib.contextmanager
def serve_bucket():
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
