"""What every writer does with a file's permissions, with links, and when it fails."""

import errno
import os
import stat
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import dualcat as dc
from dualcat.io.tables.cells import write_csv
from dualcat.report.publishing import save_figures
from dualcat.writing import whole_file, write_text

resource = pytest.importorskip("resource", reason="these are POSIX's permissions and limits")

WRITERS = {
    "m.npz": lambda path: dc.save(path, dc.domains.garnet(3, 2)),
    "m.csv": lambda path: dc.save(path, dc.domains.garnet(3, 2)),
    "t.csv": lambda path: write_csv(path, pd.DataFrame({"a": range(99)})),
    "p.toml": lambda path: dc.theory.draw(0, 0).save(path),
    "f.png": lambda path: save_figures(path.parent, [(path.stem, Figure((1, 1)))]),
}
every_writer = pytest.mark.parametrize(("name", "write"), WRITERS.items(), ids=list(WRITERS))


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@every_writer
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(tmp_path, name, write):
    path, usual = tmp_path / "new" / name, os.umask(0o027)
    try:
        write(path)
        assert mode_of(path) == 0o640
        for mode in (0o600, 0o666):
            path.chmod(mode)
            os.utime(path, (0, 0))
            write(path)
            assert mode_of(path) == mode
            assert path.stat().st_mtime > 0
    finally:
        os.umask(usual)


@every_writer
def test_a_link_stays_a_link(tmp_path, name, write):
    (target := tmp_path / "without a suffix").touch(0o600)
    (link := tmp_path / name).symlink_to(target)
    write(link)
    assert set(tmp_path.iterdir()) == {link, target}
    assert (link.is_symlink(), mode_of(target), target.stat().st_size > 0) == (True, 0o600, True)


@every_writer
def test_a_failed_write_names_the_file_and_the_cause_and_keeps_the_old(tmp_path, name, write):
    write(path := tmp_path / name)
    old, usual = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large") as failure:
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert failure.value.filename == str(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


@pytest.mark.parametrize(
    ("name", "cause"), [("folder", errno.EISDIR), ("file/a", errno.ENOTDIR), ("loop", errno.ELOOP)]
)
def test_an_impossible_path_is_named(tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=f"{os.strerror(cause)}: .*{name}'$"):
        write_text(tmp_path / name, "")


def test_a_private_files_draft_is_private_too(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    with whole_file(path) as draft:
        assert mode_of(draft) == 0o600


def test_a_read_only_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    write_text("kept", "old").chmod(0o444)
    # Root may write anything, so it tries as somebody else.
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with pytest.raises(PermissionError, match="'kept'"):
            write_text("kept", "new")
    finally:
        os.seteuid(user)
    assert Path("kept").read_text() == "old"


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "through")
        assert reader.read() == "through"
