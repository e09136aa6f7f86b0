"""A stand-in for the Hugging Face Hub, on loopback: as much of its API as pushing and loading a model needs."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandInHub(ThreadingHTTPServer):
    TOKEN = "hf_standin"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # by repository, and then by name
        self.visibility = {}
        self.requests = []


def _sha(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, body, status=200, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(content)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _commit_of(self, name):
        return _sha(b"".join(self.server.files[name].values()))

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        if self.headers["Authorization"] != f"Bearer {hub.TOKEN}":
            return self._reply({"error": "Invalid username or password."}, 401)
        if self.path == "/api/validate-yaml":
            return self._reply({})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.files else 200
            hub.files.setdefault(name, {})
            older_spelling = "private" if asked.get("private") else None
            hub.visibility.setdefault(name, asked.get("visibility", older_spelling))
            return self._reply({"url": f"{hub.url}/{name}"}, status)
        name, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", self.path).groups()
        if action == "preupload":
            modes = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self._reply({"files": modes})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        commit = self._commit_of(name)
        return self._reply({"commitUrl": f"{hub.url}/{name}/commit/{commit}", "commitOid": commit})

    def do_GET(self):
        self.server.requests.append(self.path)
        found = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/(\w+)/\w+/?([^?]*))?", self.path)
        name, action, file = found.groups()
        if name not in self.server.files:
            return self._reply({"error": "Repository not found"}, 404, [("X-Error-Code", "RepoNotFound")])
        files, commit = self.server.files[name], self._commit_of(name)
        if action == "resolve":
            return self._reply(files[file], 200, [("ETag", _sha(files[file])), ("X-Repo-Commit", commit)])
        if action == "tree":
            listed = [{"type": "file", "path": k, "size": len(v), "oid": _sha(v)} for k, v in files.items()]
            return self._reply(listed)
        return self._reply({"id": name, "sha": commit})

    do_HEAD = do_GET
