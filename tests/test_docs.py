import re

from tests.support import ROOT


def test_every_test_that_the_docs_name_exists():
    written = "\n".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    named = {
        name for page in ROOT.glob("docs/*.md") for name in re.findall(r"`(test_\w+)`", page.read_text())
    }
    assert len(named) > 30
    assert named - set(re.findall(r"(?m)^def (test_\w+)", written)) == set()
