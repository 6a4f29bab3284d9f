import subprocess
import sys

import pytest

from bayesdecide.io.atomic import check_destination, replacing


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


def test_the_file_changes_only_at_the_end_and_keeps_its_permissions(old):
    old.chmod(0o600)
    with replacing(old) as scratch:
        scratch.write_text("new")
        assert old.read_text() == "old"
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(old.parent.iterdir()) == [old]


def test_a_process_that_dies_while_writing_leaves_the_old_file(old):
    script = (
        "import os, sys; from bayesdecide.io.atomic import replacing\n"
        "with replacing(sys.argv[1]) as scratch: scratch.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    assert old.read_text() == "old"


def test_a_link_is_followed_and_is_no_way_to_overwrite_an_input(old):
    (link := old.with_name("link")).symlink_to(old)
    with pytest.raises(ValueError, match="also an input"):
        check_destination(link, inputs=[old])
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink()
    assert old.read_text() == "new"


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        check_destination(tmp_path)


def test_no_output_goes_into_a_folder_that_is_an_input(old):
    for name in (old.name, "new.parquet"):
        with pytest.raises(ValueError, match="part of the input"):
            check_destination(old.with_name(name), inputs=[old.parent])
