"""The comments of one pull request on loopback, as GitHub's and GitLab's APIs document them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "token-of-the-job"
_OWN = {"user": {"login": "github-actions[bot]", "type": "Bot"}, "author": {"id": 1}}
_STRANGER = {"user": {"login": "stranger", "type": "User"}, "author": {"id": 2}}
# The header with the token, the list of comments, and the method and place of an edit.
GITHUB = "Authorization", "/repos/acme/shop/issues/7/comments", "PATCH", "/repos/acme/shop/issues/comments"
GITLAB = "PRIVATE-TOKEN", "/projects/3/merge_requests/7/notes", "PUT", "/projects/3/merge_requests/7/notes"


class Forge(HTTPServer):
    def __init__(self, api, strangers_comments):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.url = api, f"http://127.0.0.1:{self.server_port}"
        self.comments = [{"id": n, "body": body, **_STRANGER} for n, body in enumerate(strangers_comments)]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def own(self):
        return [comment["body"] for comment in self.comments if comment["author"] == _OWN["author"]]

    def answer(self, method, target, headers, body):
        (header, listing, edit_method, edit_place), url = self.api, urlsplit(target)
        if headers.get(header, "").removeprefix("Bearer ") != TOKEN:
            return 401, {}
        if url.path == "/user":
            # A workflow's own token is no user.
            return (403, {}) if self.api is GITHUB else (200, _OWN["author"])
        if (method, url.path) == ("GET", listing):
            page, size = (int(parse_qs(url.query)[key][0]) for key in ("page", "per_page"))
            return 200, self.comments[(page - 1) * size : page * size]
        if (method, url.path) == ("POST", listing):
            self.comments.append({"id": len(self.comments), **_OWN, **json.loads(body)})
            return 201, {}
        place, _, number = url.path.rpartition("/")
        if (method, place) == (edit_method, edit_place):
            self.comments[int(number)] |= json.loads(body)
            return 200, {}
        return 404, {}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_PUT = do_PATCH = _serve  # noqa: N815

    def log_message(self, *_):
        pass
