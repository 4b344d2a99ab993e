"""The statements that make and drop a generation's search index.

Rows with neighbouring keys form a block, in which each has a seat of one character. A word has one
entry for each block, which lists the seats of its rows there. A block is named by the start of a
key, and has the rows from there up to the next block. So the index gives a word's first rows by key
without visiting the others, which GIN cannot, and yet it does not repeat each key for each word.

Triggers keep it, so that not even a row that is deleted by hand leaves its words behind.
"""

from orderloom.db.sql import Statements
from orderloom.views.generations.generation import Generation

_sql = Statements(__file__)


def creation(generation: Generation) -> str:
    if not generation.shape.packed_words:
        return generation.sql(_sql.create_unpacked)
    names = ("of_new_rows", "of_changed_rows", "of_gone_rows", "apply")
    return generation.sql(_sql.create, **{n: generation.sql(getattr(_sql, n)) for n in names})


def removal(generation: Generation) -> str:
    """To run once its rows have been dropped."""
    return generation.sql(_sql.drop if generation.shape.packed_words else _sql.drop_unpacked)
