"""A small Hugging Face Hub on loopback."""

import hashlib
import json
import re
import time

from support.fault_servers import Reply, Server, file_reply

XET_CHUNK = 64 * 1024
XET_HEADER = 8


class Xet(Server):
    """Xet's download protocol. Each file is one xorb of uncompressed chunks, named by the file's SHA-256."""

    def __init__(self, certs=None):
        super().__init__(self._answer, certs)
        self.xorbs, self.sizes, self.lifetime = {}, {}, 3600

    def add(self, data):
        name = hashlib.sha256(data).hexdigest()
        chunks = (data[start : start + XET_CHUNK] for start in range(0, len(data), XET_CHUNK))
        self.xorbs[name] = b"".join((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks)
        self.sizes[name] = len(data)
        return name

    def _answer(self, request):
        route, _, name = request.path.rpartition("/")
        if route == "/xorbs":
            return file_reply(request, self.xorbs[name])
        if route != "/v1/reconstructions":
            return Reply(404)
        size, span = self.sizes[name], re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
        start, end = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
        if start >= size:
            return Reply(416)
        first, stop = start // XET_CHUNK, -(-end // XET_CHUNK)
        chunks, stored = {"start": first, "end": stop}, XET_CHUNK + XET_HEADER
        url_range = {"start": first * stored, "end": min(stop * stored, len(self.xorbs[name])) - 1}
        length = min(stop * XET_CHUNK, size) - first * XET_CHUNK
        plan = {
            "offset_into_first_range": start % XET_CHUNK,
            "terms": [{"hash": name, "unpacked_length": length, "range": chunks}],
            "fetch_info": {name: [{"range": chunks, "url": f"{self.url}/xorbs/{name}", "url_range": url_range}]},
        }
        return Reply(body=json.dumps(plan).encode())


class Hub(Server):
    """One repository, `org/name`, listed two files to a page. Files named *.bin are in LFS, and in `xet` if set."""

    def __init__(self, certs=None, host="127.0.0.1"):
        super().__init__(self._answer, certs, host)
        self.commits, self.branches, self.links_to = {}, {}, self.url
        self.xet = None

    def commit(self, files, branch="main"):
        name = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[name], self.branches[branch] = dict(files), name
        return name

    def _answer(self, request):
        call = re.fullmatch(
            r"(?:/api/\w+|/datasets)?/org/name/(revision|tree|resolve|xet-read-token)/(.*)", request.path
        )
        if not call:
            return Reply(401, headers={"x-error-code": "RepoNotFound"})
        revision, _, path = call[2].partition("/") if call[1] != "revision" else (call[2], "", "")
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, headers={"x-error-code": "RevisionNotFound"})
        files = self.commits[commit]
        if call[1] == "revision":
            return Reply(body=json.dumps({"sha": commit}).encode())
        if call[1] == "xet-read-token":
            access = {"casUrl": self.xet.url, "accessToken": "for-xet", "exp": int(time.time()) + self.xet.lifetime}
            return Reply(body=json.dumps(access).encode())
        if call[1] == "resolve":
            return file_reply(request, files[path]) if path in files else Reply(404)
        return self._tree(
            request, {name: files[name] for name in sorted(files) if name.startswith(path and f"{path}/")}
        )

    def _tree(self, request, files):
        if not files:
            return Reply(404, headers={"x-error-code": "EntryNotFound"})
        start, items = int(request.query.get("cursor", 0)), []
        for name, data in list(files.items())[start : start + 2]:
            blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            lfs = {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}} if name.endswith(".bin") else {}
            lfs |= {"xetHash": self.xet.add(data)} if lfs and self.xet else {}
            items.append({"type": "file", "path": name, "size": len(data), "oid": blob} | lfs)
        link = f'<{self.links_to}{request.path}?recursive=true&cursor={start + 2}>; rel="next"'
        return Reply(body=json.dumps(items).encode(), headers={"link": link if start + 2 < len(files) else None})
