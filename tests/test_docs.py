"""The docs name only what exists, and their Python examples run."""

import doctest
import re
import shlex

import pytest
import typer

from farm.catalog import catalogue
from farm.ci.table import catalogue_table
from farm.cli import app
from tests.store.wheels import make_wheel
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "fuzz" / "README.md"])
API_PAGE = ROOT / "docs" / "python-api.md"
CODE_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
WHEELFARM = typer.main.get_command(app)
# The docs name these flags of other programs on their own, with no command before them.
OTHER_PROGRAMS_FLAGS = {
    *("--offload-arch", "--threads", "--keep", "--compress-mode", "--emit-relocs"),  # compilers
    *("--extra-index-url", "--only-binary", "--hash"),  # pip
    *("--prefix", "--full"),  # the light client's install.py
    "--cuda_ext",  # apex's setup.py
    "--file",  # Compose
    *("--whole-bucket", "--only-nginx"),  # benchmarks.index
    "--no-build",  # benchmarks.new_recipes
}

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def code_blocks(page, *languages):
    return [code for language, code in CODE_BLOCK.findall(page.read_text()) if language in languages]


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def subcommands(command):
    return getattr(command, "commands", {})


def flags_of(command):
    flags = {"--help"}
    for parameter in command.params:
        flags.update(parameter.opts, parameter.secondary_opts)
    return flags


def all_flags(command):
    flags = flags_of(command)
    for subcommand in subcommands(command).values():
        flags |= all_flags(subcommand)
    return flags


def flags_in(words):
    return {word.partition("=")[0] for word in words if word.startswith("--")}


def command_lines(page):
    """The words after `wheelfarm` in each example. In a sentence, a command may stand without that name."""
    lines = []
    for block in code_blocks(page, "sh", "console", "dockerfile", "ini"):
        # In a command's output, a sentence can have the word too.
        lines += re.findall(r"(?m)(?:^ *|^\$ |^RUN |^exec |=\S+ |/bin/)wheelfarm (.*)", block)
    for span in code_spans(page):
        first_word, _, rest = span.partition(" ")
        if first_word == "wheelfarm":
            lines.append(rest)
        elif first_word in subcommands(WHEELFARM):
            lines.append(span)
    return [shlex.split(line, comments=True) for line in lines]


def unknown_words(words):
    """The subcommand or the flags that this command line has and wheelfarm does not."""
    command = WHEELFARM
    for word in words:
        if word.startswith("-") or not subcommands(command):
            break
        if word not in subcommands(command):
            return {word}
        command = subcommands(command)[word]
    return flags_in(words) - flags_of(command)


def test_every_test_that_the_docs_name_exists():
    written = "\n".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert len(named) > 30
    assert named - set(re.findall(r"(?m)^def (test_\w+)", written)) == set()


def test_every_promise_names_a_test():
    tables = re.findall(r"(?ms)^\| promise \| test \|\n.*?\n(.*?)\n\n", prose(ROOT / "docs" / "trust.md"))
    promises = "\n".join(tables).splitlines()
    assert len(promises) > 30
    assert [promise for promise in promises if "| `test_" not in promise] == []


@for_each_page
def test_every_relative_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@for_each_page
def test_every_source_file_that_is_named_exists(page):
    # By the suffix, since a store has keys under `farm/` too.
    pattern = r"(farm|index_server|tests)/[\w/]+\.(py|toml)"
    named = [span for span in code_spans(page) if re.fullmatch(pattern, span)]
    assert [path for path in named if not (ROOT / path).exists()] == []


@for_each_page
def test_every_command_exists_and_takes_its_flags(page):
    for words in command_lines(page):
        assert unknown_words(words) == set(), words


@for_each_page
def test_every_flag_that_stands_alone_exists(page):
    words = [word for span in code_spans(page) if span.startswith("--") for word in span.split()]
    assert flags_in(words) - all_flags(WHEELFARM) - OTHER_PROGRAMS_FLAGS == set()


def test_a_wrong_command_or_flag_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\nA=1 wheelfarm plan --repair\nwheelfarm bake\n```\n`store fix` `store check --repair`"
    )
    assert [unknown_words(words) for words in command_lines(page)] == [{"--repair"}, {"bake"}, {"fix"}, set()]


def test_the_api_examples_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_wheel(tmp_path, "demo", "1.0", compatibility="py3-none-any", requires=())
    text = "\n".join(code_blocks(API_PAGE, "pycon"))
    examples = doctest.DocTestParser().get_doctest(text, {}, API_PAGE.name, None, 0)
    results = doctest.DocTestRunner(verbose=False).run(examples)
    assert results.attempted > 20
    assert results.failed == 0


def test_the_api_examples_that_compile_import_what_exists():
    imports = re.findall(r"(?m)^from .*", "\n".join(code_blocks(API_PAGE, "python")))
    assert imports
    exec("\n".join(imports), {})


def test_the_catalogues_table_is_what_the_recipes_say():
    table = catalogue_table(catalogue())
    assert re.search(r"`apex` .* git \| \*\*never built", table)
    assert f"\n\n{table}\n\n" in (ROOT / "docs" / "catalogue.md").read_text(), "Paste `wheelfarm ci table`."
