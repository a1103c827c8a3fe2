"""Which files of a folder are the code, and how they are packed."""

import io
import lzma
import os
import random
import tarfile
from pathlib import Path

import pytest

from mpiflow.backends.kubernetes.code_uploads import LIMIT
from mpiflow.errors import BadInput
from mpiflow.job import Source
from mpiflow.packing.code import read_code
from mpiflow.packing.listing import Listing
from mpiflow_initializers import manifest
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.staging import archive
from mpiflow_initializers.staging.globs import Globs
from support.code_folders import commit_all, git, write


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


def code_of(folder, **fields):
    return read_code(Source(uri=str(folder), **fields), LIMIT)


def names(folder, **fields):
    return [entry.path for entry in code_of(folder, **fields).content.files]


def test_the_files_are_those_that_git_would_add(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/c.log/", "sp ace/"]
    files = {f"src/{folder}{name}": "" for folder in folders for name in ("x.py", "y.log", "keep", "#n", "é [1]")}
    git(write(tmp_path, files), "init", "--quiet")
    patterns = (
        *("a", "a/", "/a", "/a/", "a/*", "a/**", "a/**/", "**/b", "**/b/", "a/b", "a/**/keep", "*", "*/", "/*", "**"),
        *("*.log", "*.log/", "*.py", "keep", "/keep", "keep/", "?.py", "[xy].*", "[!x].*", "src/a", "src/*/x.py"),
        *("\\#n", "#n", "sp ace", "x.py  ", " x.py", "é \\[1]", "*/*", "**/a/*", "b/**/x.py", "[", "x.py\\", ""),
    )
    places = [".gitignore", ".git/info/exclude", "src/.gitignore", "src/a/.gitignore", "src/a/b/.gitignore"]
    chance, compared = random.Random(1), 0
    for _ in range(250):
        lines = ["!" * (chance.random() < 0.4) + each for each in chance.choices(patterns, k=12)]
        rules = {place: "\n".join(chance.sample(lines, chance.randint(0, 3))) for place in places}
        write(tmp_path, rules)
        expected = git(tmp_path / "src", "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
        if expected:
            assert sorted(file.name for file in Listing(tmp_path / "src", Globs(), ())) == sorted(expected), rules
            compared += 1
    assert compared > 150


def test_the_parents_rules_hold_with_no_git_program(tmp_path, monkeypatch):
    write(tmp_path, {".gitignore": "*.py", "repo/.git/HEAD": "", "repo/.gitignore": "*.ckpt\n/src/out"})
    write(tmp_path / "repo/src", {"train.py": "", "a.ckpt": "", "out/log": "", "lib/out/kept": ""})
    monkeypatch.setenv("PATH", "")

    assert names(tmp_path / "repo/src") == ["lib/out/kept", "train.py"]
    assert code_of(tmp_path / "repo/src").git is None


def test_a_tracked_file_is_sent_although_a_rule_matches_it(tmp_path):
    commit_all(write(tmp_path, {"data/loader.py": "", "train.env": "", ".env": "TOKEN=1"}))
    write(tmp_path, {".gitignore": "data/", "data/rows.csv": "", "data/more/rows.csv": ""})

    assert names(tmp_path) == [".gitignore", "data/loader.py", "train.env"]


def test_a_repository_within_has_only_its_own_rules(tmp_path):
    commit_all(write(tmp_path / "vendor", {"lib/a.py": "", ".gitignore": "*.o", "a.o": ""}))
    git(write(tmp_path, {".gitignore": "lib/", "lib/b.py": ""}), "init", "--quiet")

    assert names(tmp_path) == [".gitignore", "vendor/.gitignore", "vendor/lib/a.py"]


def test_a_folder_that_is_ignored_itself_is_sent_when_it_is_named(tmp_path):
    commit_all(write(tmp_path, {".gitignore": "build/\n*.py", "build/train.py": ""}))

    assert names(tmp_path / "build") == ["train.py"]
    assert code_of(tmp_path / "build").git is None


def test_environments_caches_and_env_files_are_left_out(tmp_path):
    left_out = [".git/config", "sub/.git", "e/pyvenv.cfg", "e/lib/x.py", "c/conda-meta/history", "c/bin/python"]
    left_out += ["a/__pycache__/x.pyc", ".env", "a/.env", ".env.local", "prod.env", ".envrc", ".mpiflow/x"]
    kept = [".env.example", ".gitignore", "env/gym.py", "venv.py"]
    write(tmp_path, dict.fromkeys(left_out + kept, "") | {".gitignore": "!.env.example\n!.env"})

    assert names(tmp_path) == kept


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_gitignore_from_windows_works(tmp_path, encoding):
    write(tmp_path, {".gitignore": "key\r\nout/\r\n".encode(encoding), "key": "", "out/a": "", "a.py": ""})

    assert names(tmp_path, exclude=".gitignore") == ["a.py"]


def test_links_within_the_repository_become_copies(tmp_path):
    git(write(tmp_path, {"shared/a.py": "A", "shared/.env": "", "src/b.py": "B"}), "init", "--quiet")
    for name, target in {"lib": "../shared", "c.py": "b.py", "again": ".", "up": "..", ".#b.py": "me@pc.1"}.items():
        (tmp_path / "src" / name).symlink_to(target)

    content, open_file = archive.unpack(code_of(tmp_path / "src").packed, "")

    assert {each.path: open_file(each.path).read() for each in content.files} == {
        "b.py": b"B",
        "c.py": b"B",
        "lib/a.py": b"A",
    }


@pytest.mark.parametrize(
    ("target", "why"),
    [("../private", "outside"), (".env", "left out itself"), ("keys/one", "left out itself"), ("gone", "broken link")],
)
def test_a_link_to_what_would_not_be_sent_is_refused_unless_it_is_left_out(tmp_path, target, why):
    write(tmp_path, {"private": "", "src/.env": "", "src/.gitignore": "keys", "src/keys/one": ""})
    (tmp_path / "src/link").symlink_to(target)

    with pytest.raises(BadInput, match=rf"^link is .*{why}.*code\.exclude"):
        code_of(tmp_path / "src")
    assert names(tmp_path / "src", exclude="link") == [".gitignore"]


def test_only_names_bytes_and_execute_bits_count(tmp_path):
    files = {"run.sh": "echo", "a/" + "long" * 40: "x", os.fsdecode(b"caf\xe9"): ""}
    one, other = write(tmp_path / "one", files), write(tmp_path / "other", dict(reversed(files.items())))
    os.utime(other / "run.sh", (0, 0))
    (other / "run.sh").chmod(0o600)
    os.mkfifo(other / "pipe")
    assert code_of(one).packed == code_of(other).packed

    (one / "run.sh").chmod(0o700)
    content, _ = archive.unpack(code_of(one).packed, "")

    assert content.digest == code_of(one).digest == manifest.of_folder(one).digest != code_of(other).digest
    assert [entry.path for entry in content.files if entry.executable] == ["run.sh"]


def test_the_commit_is_dirty_only_if_what_is_sent_differs_from_it(tmp_path):
    commit = commit_all(write(tmp_path, {"src/a.py": "", "notes": "", ".gitignore": "*.log"}))
    write(tmp_path, {"notes": "more", "src/run.log": ""})
    assert code_of(tmp_path / "src").git.model_dump() == {"commit": commit, "dirty": False}

    write(tmp_path, {"src/new.py": ""})
    assert code_of(tmp_path / "src").git.model_dump() == {"commit": commit, "dirty": True}


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    write(tmp_path, {"train.py": "x", "out/model.bin": ""})
    os.truncate(tmp_path / "out/model.bin", 1 << 40)

    with pytest.raises(BadInput, match=r"32 MiB \(4 MiB packed\).* are out/model.bin \(1.0 TiB\), train.py.*gitignore"):
        code_of(tmp_path)


def test_files_that_do_not_compress_are_refused_at_the_packed_limit(tmp_path):
    write(tmp_path, {"a.bin": os.urandom(2 << 20), "b.bin": os.urandom(3 << 20)})

    with pytest.raises(BadInput, match=r"limit of 4 MiB packed .* are b.bin \(3.0 MiB\), a.bin \(2.0 MiB\)"):
        code_of(tmp_path)


def test_too_many_files_are_refused_with_their_folder(tmp_path):
    write(tmp_path, {f"images/{number}": "" for number in range(archive.MAX_FILES + 1)})

    with pytest.raises(BadInput, match=r"limit of 10,000 files .* images/ has 10,001 files"):
        code_of(tmp_path)


@pytest.mark.parametrize(("name", "kind"), [("../a", tarfile.REGTYPE), ("/a", tarfile.REGTYPE), ("a", tarfile.SYMTYPE)])
def test_an_archive_holds_only_plain_files_within_its_folder(name, kind):
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as tar:
        (member := tarfile.TarInfo(name)).type = kind
        tar.addfile(member)

    with pytest.raises(Corrupt, match="not a plain file"):
        archive.unpack(lzma.compress(plain.getvalue()), "")


def test_the_first_version_of_the_archive_opens():
    content, open_file = archive.unpack(Path(__file__).with_name("samples").joinpath("code-v1.tar.xz").read_bytes(), "")

    assert [(entry.path, entry.executable) for entry in content.files] == [("lib/a.py", False), ("run.sh", True)]
    assert open_file("run.sh").read() == b"echo hello\n"
