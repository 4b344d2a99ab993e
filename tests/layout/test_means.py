"""Processes contain users' code, so the source needs no tricks to stop it."""

import ast

FORBIDDEN = {"ctypes", "fork", "forkpty", "multiprocessing", "settrace", "setprofile"}


def tricks(source):
    found = []
    for file in sorted(source.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            named = [getattr(node, field, None) for field in ("attr", "module")]
            if isinstance(node, ast.alias):
                named.append(node.name)
            words = {word for name in named if name for word in name.split(".")}
            found += [f"{file.relative_to(source)}: {word}" for word in words & FORBIDDEN]
    return found


def test_nothing_forks_uses_ctypes_or_sets_a_trace_function(source):
    planted = "import ctypes.util\nfrom sys import settrace\nos.fork()\n"
    (source / "planted.py").write_text(planted)
    assert tricks(source) == [f"planted.py: {word}" for word in ("ctypes", "settrace", "fork")]
