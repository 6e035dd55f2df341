import argparse
import hashlib
import http.server
import io
import platform
import tarfile
import threading

import pytest

from edgebake.cli import install as command
from edgebake.records.errors import InputError, StageError
from edgebake.targets.edgetpu import install
from edgebake.targets.edgetpu.locate import find_compiler, install_folder

LAUNCHER = ("./usr/bin/edgetpu_compiler", tarfile.REGTYPE, "#!/bin/sh\n${0}_bin/current\n")
PROGRAM = [
    LAUNCHER,
    ("usr/bin/edgetpu_compiler_bin/real", tarfile.REGTYPE, "#!/bin/sh\necho Edge TPU Compiler version 16.0.1\n"),
    ("usr/bin/edgetpu_compiler_bin/current", tarfile.SYMTYPE, "real"),
]


def archive(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4644
            member.size, member.linkname = (len(text), "") if kind == tarfile.REGTYPE else (0, text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200 if server.content else 404)
            self.end_headers()
            self.wfile.write(server.content)

    def offer(content):
        server.content = content
        return f"http://127.0.0.1:{server.server_port}/compiler.tar.gz", hashlib.sha256(content).hexdigest()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.offer = 0, offer
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def left_behind(folder):
    return [path for path in folder.rglob("*") if not path.is_dir() and path.suffix != ".lock"]


def test_the_command_installs_once_where_planning_looks(server, tmp_path, monkeypatch, capsys):
    url, digest = server.offer(archive(PROGRAM))
    monkeypatch.setattr(install, "SHA256", digest)
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    command.add_arguments(parser := argparse.ArgumentParser())
    args = parser.parse_args(["edgetpu-compiler", "--cache", str(tmp_path), "--url", url])
    assert command.run(args) == command.run(args) == 0
    compiler = find_compiler(None, tmp_path)
    assert (compiler.version, server.requests, compiler.path.stat().st_mode & 0o7777) == ("16.0.1", 1, 0o755)
    assert str(compiler.path) in capsys.readouterr().out


def test_a_damaged_install_is_replaced(server, tmp_path):
    offer = server.offer(archive(PROGRAM))
    install.install_compiler(tmp_path, *offer)
    (install_folder(tmp_path) / PROGRAM[1][0]).unlink()
    assert install.install_compiler(tmp_path, *offer).version == "16.0.1"
    assert server.requests == 2


def test_a_wrong_checksum_installs_nothing(server, tmp_path):
    url, digest = server.offer(archive(PROGRAM))
    with pytest.raises(StageError, match=f"has SHA-256 {digest}"):
        install.install_compiler(tmp_path, url, install.SHA256)
    assert not left_behind(tmp_path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("../../../stray", tarfile.REGTYPE, "x")], "outside"),
        ([("{tmp}/stray", tarfile.REGTYPE, "x")], "outside"),
        ([("link", tarfile.SYMTYPE, "{tmp}")], "outside"),
        ([("link", tarfile.SYMTYPE, "{tmp}"), ("link/stray", tarfile.REGTYPE, "x")], "link .* outside"),
        ([("link", tarfile.SYMTYPE, "../.."), ("link/stray", tarfile.REGTYPE, "x")], "link .* outside"),
        ([("link", tarfile.LNKTYPE, "absent")], "not a usable archive.*absent"),
        ([("link", tarfile.LNKTYPE, "{tmp}/stray")], "not a plain file"),
        ([("pipe", tarfile.FIFOTYPE, "")], "not a plain file"),
    ],
)
def test_an_unsafe_archive_installs_nothing(server, tmp_path, members, message):
    members = [(name.format(tmp=tmp_path), kind, text.format(tmp=tmp_path)) for name, kind, text in members]
    with pytest.raises(StageError, match=message):
        install.install_compiler(tmp_path / "cache", *server.offer(archive([*PROGRAM, *members])))
    assert not left_behind(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "404"), (b"<html>", "not a usable archive"), (archive([LAUNCHER]), "does not run here")],
    ids=["missing", "not_an_archive", "incomplete"],
)
def test_a_bad_download_installs_nothing(server, tmp_path, content, message):
    with pytest.raises(StageError, match=message):
        install.install_compiler(tmp_path, *server.offer(content))
    assert not left_behind(tmp_path)


def test_a_place_where_it_cannot_run_is_refused_before_fetching(server, tmp_path, monkeypatch):
    offer = server.offer(archive(PROGRAM))
    with pytest.raises(InputError, match="without spaces"):
        install.install_compiler(tmp_path / "my cache", *offer)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(InputError, match="only on x86-64 Linux"):
        install.install_compiler(tmp_path, *offer)
    assert server.requests == 0
