"""Zip files, as course platforms export them."""

import io
import zipfile
from pathlib import Path

import pytest
from hand_ins import IMPORT, RIGHT, WRONG, notebook, results_in

from tinygraph.submissions import gathering
from tinygraph.submissions.results import as_text


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def checked(folder, content, name="class.zip"):
    (folder / name).write_bytes(content)
    return results_in(folder)


def test_an_export_with_a_zip_file_from_each_learner(tmp_path):
    uses_helper = "from mine import total\n" + RIGHT.replace("np.sum(", "total(")
    bob = {"hw\\net.py": uses_helper, "hw\\mine.py": "from numpy import sum as total"}
    export = {
        "김민수_1/hw.ipynb": notebook(IMPORT, WRONG),
        "Bob_2/hw.zip": zipped(bob),
        "Cy_3/hw.rar": "Rar!",
        "Di_4/hw.zip": zipped({"essay.pdf": ""}),
        "__MACOSX/._hw.py": "\0",
        "../../outside.py": RIGHT,
    }
    results = checked(tmp_path, zipped(export))
    assert {r.file.partition("class.zip/")[2]: r.status for r in results if r.is_hand_in} == {
        "../../outside.py": "ok",
        "Bob_2/hw.zip/hw/net.py": "ok",
        "Cy_3/hw.rar": "unusable",
        "Di_4/hw.zip": "unusable",
        "김민수_1/hw.ipynb": "wrong",
    }
    table, _, apart = as_text(results).partition("2 of 5 files are right")
    assert "mine.py" in apart and "mine.py" not in table
    assert [path.name for path in tmp_path.iterdir()] == ["class.zip"]


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth > 1 else {"a.py": RIGHT})


def with_password():
    content = bytearray(zipped({"a.py": RIGHT}))
    content[content.index(b"PK\1\2") + 8] |= 1
    return bytes(content)


REFUSED = {
    "cannot be read as a zip file": lambda: zipped({"a.py": RIGHT})[:-30],
    "cannot be unpacked": lambda: zipped({"a.py": RIGHT}).replace(b"a.py", b"b.py", 1),
    "needs a password": with_password,
    "deeper than the limit of 3": lambda: nested(4),
    "limit of 20,000 files": lambda: zipped(dict.fromkeys(map(str, range(20_001)), "")),
    "limit of 50 MB": lambda: zipped({"a.ipynb": b" " * 50_000_001}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_read_has_a_row_with_the_reason(tmp_path, reason):
    (result,) = checked(tmp_path, REFUSED[reason]())
    assert result.status == "unusable" and result.is_hand_in and reason in result.report


def test_the_deepest_nesting_that_is_allowed(tmp_path):
    assert checked(tmp_path, nested(3))[0].status == "ok"


def test_the_limit_on_size_counts_inner_zip_files_together(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_ZIP_BYTES", 150_000)
    inner = zipped({"a.py": RIGHT + " " * 100_000})
    first, second = checked(tmp_path, zipped({"1.zip": inner, "2.zip": inner}))
    assert first.status == "ok" and "more than the limit" in second.report


def test_no_learner_drops_out_of_an_export(tmp_path):
    files = {
        "Al_1/hw.ipynb.txt": notebook(IMPORT + RIGHT),
        "Al_1/data/x.csv": "1",
        "Bo_2/work/hw.pdf": "",
        "Cy_3/hw.py.txt": IMPORT + WRONG,
    }
    (tmp_path / "class.zip").write_bytes(zipped(files))
    for name, text in files.items():
        (path := tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for top in tmp_path / "class.zip", tmp_path / "class":
        found = [(Path(x.file).relative_to(top), x.status, x.is_hand_in) for x in results_in(top)]
        assert found == [
            (Path("Al_1/hw.ipynb.txt"), "ok", True),
            (Path("Cy_3/hw.py.txt"), "wrong", True),
            (Path("Bo_2"), "unusable", False),
        ]
