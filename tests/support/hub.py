"""A small Hugging Face Hub on loopback."""

import hashlib
import json
import re

from support.fault_servers import Reply, Server, file_reply


class Hub(Server):
    """One repository, `org/name`, listed two files to a page. Files named *.bin are in LFS."""

    def __init__(self, certs=None):
        super().__init__(self._answer, certs)
        self.commits, self.branches, self.links_to = {}, {}, self.url

    def commit(self, files, branch="main"):
        name = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[name], self.branches[branch] = dict(files), name
        return name

    def _answer(self, request):
        call = re.fullmatch(r"(?:/api/\w+|/datasets)?/org/name/(revision|tree|resolve)/(.*)", request.path)
        if not call:
            return Reply(401, headers={"x-error-code": "RepoNotFound"})
        revision, _, path = call[2].partition("/") if call[1] != "revision" else (call[2], "", "")
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, headers={"x-error-code": "RevisionNotFound"})
        files = self.commits[commit]
        if call[1] == "revision":
            return Reply(body=json.dumps({"sha": commit}).encode())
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
            items.append({"type": "file", "path": name, "size": len(data), "oid": blob} | lfs)
        link = f'<{self.links_to}{request.path}?recursive=true&cursor={start + 2}>; rel="next"'
        return Reply(body=json.dumps(items).encode(), headers={"link": link if start + 2 < len(files) else None})
