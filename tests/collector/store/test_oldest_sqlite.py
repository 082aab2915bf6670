"""The tests run on a newer SQLite than the oldest that is promised, so the store's SQL is read for what that lacks."""

import ast
import re
from pathlib import Path

import pytest

import floodline_collector.store

# What SQLite has gained since 3.34.
NEWER = re.compile(
    r"\b(RETURNING|DROP COLUMN|MATERIALIZED|STRICT|(RIGHT|FULL)( OUTER)? JOIN|IS( NOT)? DISTINCT FROM|table_list)\b|->>"
    r"|\b(?i:ceil|ceiling|floor|trunc|sign|mod|pow|power|sqrt|exp|ln|log|log2|log10|unixepoch|timediff|format|unhex"
    r"|octet_length|concat|concat_ws|string_agg|jsonb?_\w+)\("
)


def newer_sql(source):
    texts = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return [found[0] for text in texts if isinstance(text, str) for found in NEWER.finditer(text)]


def test_no_statement_needs_more_than_sqlite_3_34():
    files = Path(floodline_collector.store.__file__).parent.rglob("*.py")
    found = {file.name: newer_sql(file.read_text()) for file in files if not file.name.startswith("postgres")}
    assert "reports.py" in found
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize("line", ['f"DELETE FROM {table} RETURNING id"', '"SELECT FLOOR(time) FROM posts"'])
def test_newer_sql_is_recognised(line):
    assert newer_sql(line)
