import os
from pathlib import Path

import pytest

from farm.system import boundary


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "private").write_text("hunter2")
    (tmp_path / "tree" / "inner").mkdir(parents=True)
    (tmp_path / "tree" / "inner" / "file").write_text("ours")
    return tmp_path / "tree"


@pytest.mark.parametrize(
    ("link", "target", "path"),
    [("link", "../private", "link"), ("folder", "..", "folder/private"), ("zeros", "/dev/zero", "zeros")],
)
def test_no_link_is_followed_out(tree, link, target, path):
    (tree / link).symlink_to(target)
    with pytest.raises(boundary.UnsafeFile, match="outside its folder"):
        boundary.read_file(tree / path, tree, 100)
    boundary.copy_tree(tree, tree.with_name("copy"), lambda name: True)
    assert (tree.with_name("copy") / link).readlink() == Path(target)
    assert list(boundary.links_out(tree.with_name("copy"))) == [Path(link)]


def test_a_fifo_and_a_file_past_the_limit_are_refused(tree):
    os.mkfifo(tree / "fifo")
    with pytest.raises(boundary.UnsafeFile, match="fifo is not a regular file"):
        boundary.copy_tree(tree, tree.with_name("copy"), lambda name: True)
    with pytest.raises(boundary.UnsafeFile, match="larger than the limit"):
        boundary.read_file(tree / "inner/file", tree, 3)


@pytest.mark.parametrize("target", ["inner/file", "../tree/inner/file", "{tree}/inner/file", "folder/file"])
def test_a_link_inside_leads_to_the_copys_own_file(tree, target):
    (tree / "folder").symlink_to("inner")
    (tree / "loop").symlink_to("loop")
    (tree / "link").symlink_to(target.format(tree=tree))
    boundary.copy_tree(tree, copy := tree.with_name("copy"), lambda name: True)
    boundary.require_links_inside(copy, "The copy")
    assert ((copy / "link").is_symlink(), (copy / "link").resolve()) == (True, copy / "inner/file")


def test_a_link_into_the_folder_beside_brings_its_target_and_never_loops(tree):
    (tree / "inner/shared").symlink_to("../../private")
    (tree / "up").symlink_to("..")
    boundary.copy_tree(tree, copy := tree.with_name("copy"), lambda name: True, beside=tree.parent)
    assert not (copy / "inner/shared").is_symlink()
    assert (copy / "inner/shared").read_text() == "hunter2"
    assert list(boundary.links_out(copy)) == [Path("up")]


def test_removing_a_tree_changes_nothing_that_it_links_to(tree):
    (kept := tree.with_name("kept")).mkdir(mode=0o500)
    (tree / "inner/link").symlink_to(kept)
    (tree / "inner").chmod(0)
    boundary.remove_tree(tree)
    assert (tree.exists(), kept.stat().st_mode & 0o777) == (False, 0o500)
