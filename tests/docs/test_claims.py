"""No example goes unrun: some test must take each fenced block out of its page."""

import ast

from tests.docs.blocks import BLOCKS, blocks_in, find
from tests.support.fleet import ROOT

DRAWINGS = {find("internals", "(one transaction)")}


def claims_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "block":
            yield find(*map(ast.literal_eval, node.args))


def test_every_block_is_claimed_by_a_test():
    sources = [path.read_text() for path in (ROOT / "tests").rglob("test_*.py")]
    claimed = {it for source in sources if "tests.docs.blocks" in source for it in claims_in(source)}
    unclaimed = [f"{it.page}.md, line {it.line}" for it in BLOCKS if it not in claimed | DRAWINGS]
    assert not unclaimed, f"Run these in tests/docs/examples, with block(PAGE, WORDS): {'; '.join(unclaimed)}"


def test_no_style_of_fence_is_overlooked():
    page = "```\na\n```\n\n- item\n\n  ```sh title\n  b\n  ```\n\n~~~sql\nc\n~~~\n\n````md\n```\nd\n```\n````\n"
    found = [(it.line, it.text) for it in blocks_in("page", page)]
    assert found == [(1, "a\n"), (7, "b\n"), (11, "c\n"), (15, "```\nd\n```\n")]
