"""Whatever a recipe, a source or a build script writes, nothing outside the sandbox follows it."""

import os
import shutil
import tarfile
import zipfile

import pytest

from farm.catalog import expand, load_recipe
from farm.compiler import source
from farm.errors import FarmError
from farm.hashing import file_digest
from farm.system.folders import cache_root
from tests.store.wheels import make_wheel
from tests.support import build, commit, copy_plain, edit, git, renamed_plain, served, wheelfarm


@pytest.fixture
def host(tmp_path):
    """A folder of the builder's, outside the recipe."""
    (folder := tmp_path / "host").mkdir()
    (folder / "secret.txt").write_text("hunter2")
    return folder


@pytest.fixture
def recipe(tmp_path):
    return renamed_plain(tmp_path)


def add_to_release(recipe, line):
    edit(recipe / "recipe.toml", "links_torch", f"{line}\nlinks_torch")


def add_to_script(recipe, code):
    edit(recipe / "source/setup.py", "CUDA =", f"{code}\nCUDA =")


def failure(recipe, *options, status=1):
    done = wheelfarm("build", recipe, "--store", recipe.parent / "store", *options, status=status)
    assert "hunter2" not in done.stdout + done.stderr
    assert not list(recipe.parent.glob("store/**/*.whl"))
    return done.stderr


def prepare(recipe):
    (work := recipe.parent / "work").mkdir()
    source.prepare(expand(load_recipe(recipe))[0], work / "src")
    return work / "src"


def from_git(recipe):
    git(recipe / "source", "init", "--quiet")
    origin = f'git = "{(recipe / "source").as_uri()}", commit = "{commit(recipe / "source")}"'
    edit(recipe / "recipe.toml", 'path = "source"', origin)


@pytest.mark.parametrize("key", ["build_requires", "requires"])
def test_an_untrusted_recipe_names_no_requirement_by_address(recipe, host, key):
    add_to_release(recipe, f'{key} = ["helper @ {(host / "helper-1.0-py3-none-any.whl").as_uri()}"]')
    assert "from outside its folder" in failure(recipe, "--untrusted", status=2)


def test_an_untrusted_source_outside_the_recipe_is_refused_before_it_is_read(recipe, host):
    """Reading it would end in another message, since it holds a special file."""
    os.mkfifo(host / "fifo")
    edit(recipe / "recipe.toml", 'path = "source"', f'path = "{host}"')
    assert "from outside its folder" in failure(recipe, "--untrusted", status=2)


def test_a_requirements_pth_file_does_not_choose_what_is_mounted(recipe, host, tmp_path):
    helper = make_wheel(tmp_path, "helper", "1.0", compatibility="py3-none-any", requires=())
    with zipfile.ZipFile(helper, "a") as archive:
        lies = [
            f"sys.path.append('{host}')",
            f"'exchange' in sys.argv[-1] and setattr(sys, 'prefix', '{host}')",
        ]
        archive.writestr("helper.pth", "".join(f"import sys; {lie}\n" for lie in lies))
    add_to_release(recipe, f'build_requires = ["helper @ {helper.as_uri()}"]')
    add_to_script(recipe, f"import sys; assert '{host}' in sys.path; print(open('{host}/secret.txt').read())")
    try:
        assert "FileNotFoundError" in failure(recipe)
    finally:  # the environment is of no use to a later run, since the path in its requirements is this run's
        for file in cache_root().glob("toolchains/torch*/lib/*/site-packages/helper.pth"):
            shutil.rmtree(file.parents[3])


@pytest.mark.parametrize("origin", ["path", "git"])
@pytest.mark.parametrize(
    ("name", "target"), [("data.txt", "secret.txt"), (".whole", "touched"), ("folder", ".")]
)
def test_a_link_out_of_the_source_is_refused_and_not_followed(recipe, host, origin, name, target):
    (recipe / "source" / name).symlink_to(host / target)
    if origin == "git":
        from_git(recipe)
    with pytest.raises(FarmError, match=f"the link '{name}', which points outside"):
        prepare(recipe)
    assert [path.name for path in host.iterdir()] == ["secret.txt"]


def link_patch(target, *, removes):
    kind, old, new, sign = (
        ("deleted", "a/link", "/dev/null", "-") if removes else ("new", "/dev/null", "b/link", "+")
    )
    lines = "-1 +0,0" if removes else "-0,0 +1"
    head = f"diff --git a/link b/link\n{kind} file mode 120000\n--- {old}\n+++ {new}\n@@ {lines} @@\n"
    return f"{head}{sign}{target}\n\\ No newline at end of file\n"


def test_a_patch_cannot_make_a_link_out(recipe, host):
    (recipe / "p.patch").write_text(link_patch(host, removes=False))
    add_to_release(recipe, 'patches = ["p.patch"]')
    with pytest.raises(FarmError, match="the link 'link', which points outside"):
        prepare(recipe)


def test_a_patch_can_remove_a_link_out(recipe, host):
    (recipe / "source/link").symlink_to(host)
    (recipe / "p.patch").write_text(link_patch(host, removes=True))
    add_to_release(recipe, 'patches = ["p.patch"]')
    assert not (prepare(recipe) / "link").is_symlink()


def test_a_patch_that_is_a_link_out_is_not_read(recipe, host):
    (recipe / "p.patch").symlink_to(host / "secret.txt")
    add_to_release(recipe, 'patches = ["p.patch"]')
    assert "p.patch is a link to a file outside" in failure(recipe)


def test_a_repository_inside_an_archive_runs_nothing_when_it_is_patched(recipe, host, tmp_path):
    git(recipe / "source", "init", "--quiet")
    git(recipe / "source", "config", "filter.own.clean", f"touch {host}/touched; cat")
    (recipe / "source/.gitattributes").write_text("* filter=own\n")
    (recipe / "source/notes").write_text("old\n")
    (recipe / "p.patch").write_text("--- a/notes\n+++ b/notes\n@@ -1 +1 @@\n-old\n+new\n")
    add_to_release(recipe, 'patches = ["p.patch"]')
    with tarfile.open(tmp_path / "source.tar", "w") as archive:
        archive.add(recipe / "source", "source")
    with served(tmp_path) as url:
        origin = f'url = "{url}/source.tar", sha256 = "{file_digest(tmp_path / "source.tar")}"'
        edit(recipe / "recipe.toml", 'path = "source"', origin)
        assert (prepare(recipe) / "notes").read_text() == "new\n"
    assert not (host / "touched").exists()


@pytest.mark.parametrize("origin", ["path", "git"])
def test_links_inside_a_source_survive(recipe, origin):
    (recipe / "source/shared").mkdir()
    (recipe / "source/plain.c").rename(recipe / "source/shared/plain.c")
    (recipe / "source/plain.c").symlink_to("shared/plain.c")
    (recipe / "source/include").symlink_to("shared")
    if origin == "git":
        from_git(recipe)
    prepared = prepare(recipe)
    assert (
        (prepared / "plain.c").resolve()
        == (prepared / "include/plain.c").resolve()
        == prepared / "shared/plain.c"
    )


BACKEND = """
import os
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name, theirs = os.path.basename({wheel!r}), {wheel!r}
    {body}
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("os.symlink(theirs, f'{wheel_directory}/{name}'); return name", "is a link to a file outside"),
        ("os.mkfifo(f'{wheel_directory}/{name}'); return name", "is not a regular file"),
        ("return theirs", "did not put into dist/"),
        (
            "import sys; os.symlink(theirs, sys.argv[-1] + '/output.json'); os._exit(0)",
            "is a link to a file outside",
        ),
    ],
)
def test_the_built_wheel_is_taken_only_from_the_builds_own_folder(recipe, tiny_wheel, body, expected):
    (recipe / "source/backend.py").write_text(BACKEND.format(wheel=str(tiny_wheel), body=body))
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (recipe / "source/pyproject.toml").write_text(system)
    assert expected in failure(recipe)


def test_the_script_cannot_redirect_the_compilers(recipe):
    add_to_script(recipe, "os.unlink('../gcc')")
    assert "Read-only file system" in failure(recipe)


def test_the_script_learns_nothing_of_the_builders_folders_through_the_wrapper(host, tmp_path):
    recipe = copy_plain(tmp_path)  # a cached file has no command in the log
    flags = f'"-I{host}", "-I{host}/missing", "-c",'
    edit(recipe / "source/setup.py", '"-c",', flags)
    build(recipe, recipe.parent / "store")
    (log,) = recipe.parent.glob("store/logs/*")
    commands = [line for line in log.read_text().splitlines() if line.startswith("wheelfarm: ")]
    assert any("nvcc" in line for line in commands)
    assert not any(str(host) in line for line in commands)
