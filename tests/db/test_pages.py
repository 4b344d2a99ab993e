import pytest

from orderloom import Invalid
from orderloom.db.pages import page_of


@pytest.mark.parametrize("limit", [1, 2, 4, 5])
def test_pages_give_each_item_once_and_none_is_empty(limit):
    pages = [page_of(list("abcd"), limit, None)]
    while pages[-1].next_cursor:
        pages.append(page_of(list("abcd"), limit, pages[-1].next_cursor))
    assert [item for page in pages for item in page.items] == list("abcd")
    assert all(0 < len(page.items) <= limit for page in pages)


@pytest.mark.parametrize("cursor", ["", "x", "-1", "1-2", "٣", "9" * 19])
def test_a_cursor_that_no_list_returned_is_refused(cursor):
    with pytest.raises(Invalid, match="cursor"):
        page_of([], 1, cursor)
