import pytest

from orderloom import Misconfigured, Statements


def read(tmp_path, text):
    (tmp_path / "stock.sql").write_bytes(text.encode())
    return Statements(str(tmp_path / "stock.py"))


@pytest.mark.parametrize("line", ["-- name: b ", "--name:b", "  -- Name : b\t", "-- name:\xa0b"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_name_is_read_however_it_is_typed(tmp_path, line, end):
    sql = read(tmp_path, end.join(["\ufeff-- name: a", "SELECT 1;", line, "SELECT 2;"]))
    assert (sql.a, sql.b) == ("SELECT 1;", "SELECT 2;")


@pytest.mark.parametrize("name", ["find-order", "b and more", "", "a"])
def test_a_name_that_cannot_be_used_is_refused(tmp_path, name):
    with pytest.raises(Misconfigured, match=f"-- name: {name}`"):
        read(tmp_path, f"-- name: a\nSELECT 1;\n-- name: {name}\nSELECT 2;")
