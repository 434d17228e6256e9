import re

from tests.parity.lines import DIFFERENT, SAME


def test_the_manual_has_just_the_lines_that_differ_from_gcloud(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/internals/parity.md").read_text(encoding="utf-8")
    section = manual.partition("## Where the results differ\n")[2].partition("\n#")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| `")]
    assert sorted(line for row in rows for line in re.findall("`(.+?)`", row[0])) == sorted(DIFFERENT)
    assert all(len(row) == 3 and all(map(str.strip, row)) for row in rows)
    assert f"{len({*SAME, *DIFFERENT})} command lines" in section
