"""The manual's examples run, its links lead somewhere, and the tests that it cites exist."""

import re
from pathlib import Path

import pytest

from tests.support import python

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text()
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLES = {name: re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_the_examples_run(gcs_emulator, tmp_path, page):
    gcs_emulator.create_bucket("my-bucket")
    (tmp_path / "test_page.py").write_text(code := "\n".join(EXAMPLES[page]))
    if "\ndef test_" in code:
        assert " passed" in python("import pytest; raise SystemExit(pytest.main())", cwd=tmp_path).stdout
    else:
        assert python("import test_page", cwd=tmp_path).stderr == ""


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_guarantee_cites_tests_that_exist():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    cited = re.findall(r"`((?:test_|Test)\w+)`", PAGES["docs/internals/tests.md"])
    assert cited
    assert [name for name in cited if not re.search(rf"(def|class) {name}\b", sources)] == []
