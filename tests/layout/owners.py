"""Which package owns each table, and a reader of who names it. import-linter cannot see SQL."""

import ast
import re
from fnmatch import fnmatchcase

# By package: patterns of the tables, sequences and SQL views that only its own SQL may name.
OWNERS = {
    "db": "migrations oldest_release function_editions",
    "calls": "call_notes",
    "cluster": "nodes readiness",
    "privacy": "erased id_secret",
    "events/log/postgres": "log log_*",
    "events/subscriptions": "subscriptions subscription_* lag_samples",
    "db/migrations": "view_progress dead_letters subscription_names seen_types",  # For 0.2.0 alone.
    "events/producers": "outbox producer cdc_* inputs debezium_rows backfills source_states",
    "orders": "orders order_* audit endings fences signals signal_keys kept_signals limit_clocks "
    "schedules bulk_* pruned_* pending_children flow_* step_*",
    "views": "view_* sink_* reader_token_secret",
    "reactions": "reactions reaction_*",
    "importing": "email_links imported_*",
    "erasure": "erasures erasure_*",
    "web": "api_keys console_tokens",
}

OFFERED = {"known_nodes", "subscription_progress", "subscription_letters"}
"""SQL views that an owner offers to the packages above it, to join with tables of their own."""

_MENTION = re.compile(r"(?P<inserted>INSERT INTO )?\borderloom\.(?P<name>\w+)")
_RELATION = re.compile(
    r"CREATE (?:UNLOGGED )?(?:TABLE|VIEW|SEQUENCE) (?:IF NOT EXISTS )?orderloom\.(\w+)"
)
_FUNCTION = re.compile(
    r"^CREATE (?:FUNCTION|PROCEDURE) orderloom\.(\w+)(.*?)(?=^(?:CREATE|ALTER)|\Z)", re.M | re.S
)


def owner_of(table):
    return next(
        (
            package
            for package, patterns in OWNERS.items()
            if any(fnmatchcase(table, pattern) for pattern in patterns.split())
        ),
        None,
    )


def breaches(source):
    """What is wrong in the package at `source`, in sentences."""
    files = [*source.rglob("*.sql"), *source.rglob("*.py")]
    sql = {file.relative_to(source): _sql_in(file) for file in files}
    migrations = "\n".join(text for file, text in sql.items() if file.parent.name == "migrations")
    code = {file: text for file, text in sql.items() if not file.is_relative_to("db/migrations")}

    # A view in a functions file belongs to the top-level package that defines it.
    owners = {
        name: file.parts[0]
        for file, text in code.items()
        if file.name.endswith(".functions.sql")
        for name in _RELATION.findall(text)
    }
    tables = {name for text in sql.values() for name in _RELATION.findall(text)} - owners.keys()
    owners |= {table: owner_of(table) for table in tables}
    found = [f"{table} has no owner" for table, owner in owners.items() if owner is None]

    # To call a function of a migration is to name its tables, unless the source has replaced it.
    replaced = {name for text in code.values() for name, _ in _FUNCTION.findall(text)}
    bodies = {name: body for name, body in _FUNCTION.findall(migrations) if name not in replaced}
    for file, text in code.items():
        called = [
            bodies[name] for name in re.findall(r"orderloom\.(\w+)\(", text) if name in bodies
        ]
        for name in _names_in("\n".join([text, *called])):
            owner = owners.get(name) or (owner_of(name) if name.endswith("_") else None)
            if owner and name not in OFFERED and not file.is_relative_to(owner):
                found.append(f"{file} names {name}, which belongs to {owner}")
    return sorted(set(found))


def _names_in(sql):
    """The outbox is public: anyone may insert into it. `view_{id}_rows` comes out as `view_`."""
    for mention in _MENTION.finditer(sql):
        if not (mention["inserted"] and mention["name"] == "outbox"):
            yield mention["name"]


def _sql_in(file):
    """Without comments. Of Python, every string but the docstrings."""
    if file.suffix == ".sql":
        return re.sub(r"--.*", "", file.read_text())
    nodes = list(ast.walk(ast.parse(file.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return "\n".join(
        node.value
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
    )
