"""The manual is true: its examples run, and its links lead somewhere."""

import re
import subprocess

import pytest

from tests import command_reference
from tests.support import ROOT, shell_environment, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language, slow=()):
    pages = [page for page in PAGES if blocks(page, language)]
    marked = [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page in slow)) for page in pages]
    return pytest.mark.parametrize("page", marked)


@pages_with("console", slow=PAGES[1:])
def test_transcripts(cli, page):
    """In what a page expects, `...` stands for the rest of a phrase. A command is exit 0 unless `echo $?` follows."""
    steps = re.findall(
        r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d+)\n)?",
        "".join(blocks(page, "console")),
        re.MULTILINE,
    )
    assert steps
    for command, expected, status in steps:
        script = re.sub(r"(?m)^> ", "", command)
        done = subprocess.run(
            ["sh", "-c", script], env=shell_environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        pattern, shown = ".*".join(map(re.escape, expected.split("..."))), f"$ {command}{done.stdout.decode()}"
        assert re.fullmatch(pattern, done.stdout.decode()), shown
        assert done.returncode == int(status or 0), shown


@pages_with("python")
def test_python(cli, page):
    exec("".join(blocks(page, "python")), {})


@pages_with("make")
def test_make(cli, page):
    write("Makefile", "".join(blocks(page, "make")))
    write("vendor.csv", "id\n1\n")
    runs = [subprocess.check_output(["make", "orders.parquet"], env=shell_environment()) for _ in range(2)]
    assert [b"snapshot" in output for output in runs] == [True, False]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_links():
    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
    ]
    for page, file, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text(errors="replace"))
        assert anchor in ["", *(anchor_of(heading) for heading in headings)], (page, file, anchor)
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= {file for _, file, _ in links}


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text() == command_reference.page(), "run `make docs`"
