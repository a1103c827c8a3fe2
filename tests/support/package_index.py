"""A package index that a test serves itself, with wheels that it makes."""

import base64
import io
import ssl
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def wheel(name, version, *, requires=(), files=None):
    """Its file name and bytes. It has a module with VERSION, and a script NAME-version that prints that."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    content = {
        f"{name}/__init__.py": f"VERSION = {version!r}\ndef main():\n    print('{name}', VERSION)\n",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-version = {name}:main\n",
        **(files or {}),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*content, f"{info}/RECORD"))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in content.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, path = self.server, urlsplit(self.path).path
        index.requests.append(self.path)
        name = path.strip("/").rpartition("/")[2]
        stem = f"{name.replace('-', '_')}-"
        links = [f'<a href="/files/{file}">{file}</a>' for file in index.wheels if file.lower().startswith(stem)]
        if index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            self.reply(401)
        elif name in index.wheels:
            self.reply(200, index.wheels[name], "application/zip")
        else:
            self.reply(200 if links else 404, "\n".join(["<!DOCTYPE html>", *links]).encode())

    def reply(self, status, body=b"", kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Index(ThreadingHTTPServer):
    def downloads(self, name):
        return sum(f"/files/{name}-" in request for request in self.requests)


@contextmanager
def package_index(*wheels, host="127.0.0.1", login=None, certificate=None):
    """`login` is USER:PASSWORD, and `certificate` a PEM file with its key. It also answers as a proxy would."""
    with Index((host, 0), _Handler) as index:
        index.wheels, index.login, index.requests = dict(wheels), login, []
        index.url = f"http{'s' if certificate else ''}://{host}:{index.server_port}/simple"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            index.socket = context.wrap_socket(index.socket, server_side=True)
        threading.Thread(target=index.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()


def self_signed(folder, address):
    """The files of a certificate for an IP address: with its key, and alone."""
    key, certificate = folder / "key.pem", folder / "ca.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", "/CN=index", "-addext", f"subjectAltName=IP:{address}"]
    subprocess.run([*command, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    key.write_text(key.read_text() + certificate.read_text())
    return key, certificate
