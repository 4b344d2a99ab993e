"""How two JSON Schemas of one event type differ, and whether that breaks anybody."""

import json
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

Schema = dict[str, Any]

_TIGHTER = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minLength", "minItems"], operator.gt),
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxLength", "maxItems"], operator.lt),
    **dict.fromkeys(["pattern", "multipleOf"], operator.ne),
}


class Incompatibility(NamedTuple):
    field: str
    change: str
    breaking: bool = True


def differences(old: Schema, new: Schema) -> list[Incompatibility]:
    return list(dict.fromkeys(_Comparison(old, new).compare(old, new, "")))


class _Comparison:
    def __init__(self, old_root: Schema, new_root: Schema) -> None:
        self._old_root, self._new_root = old_root, new_root
        self._entered: set[tuple[int, int]] = set()

    def compare(self, old: Schema, new: Schema, path: str) -> Iterator[Incompatibility]:
        olds, news = _variants(old, self._old_root), _variants(new, self._new_root)
        if (was := _kinds(olds)) != (now := _kinds(news)):
            yield Incompatibility(path, f"changed its type from {was} to {now}")
            return
        for variant in olds:
            # Of a union's alike members, such as two models, the one that fits best.
            attempts = [
                list(
                    self._compare_alike(variant, other, path, is_decimal="number or string" in was)
                )
                for other in news
                if _kind(other) == _kind(variant)
            ]
            yield from min(attempts, key=lambda found: (sum(d.breaking for d in found), len(found)))

    def _compare_alike(
        self, old: Schema, new: Schema, path: str, *, is_decimal: bool
    ) -> Iterator[Incompatibility]:
        # A model may contain itself.
        if (pair := (id(old), id(new))) in self._entered:
            return
        self._entered.add(pair)
        yield from _compare_values(old, new, path)
        for limit, tighter in _TIGHTER.items():
            # A Decimal's pattern is pydantic's own, and changes with its releases.
            if limit not in new or (is_decimal and limit == "pattern"):
                continue
            if limit not in old or tighter(new[limit], old[limit]):
                yield Incompatibility(path, f"has a stricter {limit}: {new[limit]}")
        for part in ("items", "additionalProperties"):
            inner: list[Schema] = [
                side[part] if isinstance(side.get(part), dict) else {} for side in (old, new)
            ]
            if any(inner):
                yield from self.compare(inner[0], inner[1], f"{path}[]")
        tuples = zip(old.get("prefixItems", []), new.get("prefixItems", []), strict=False)
        for place, (was, now) in enumerate(tuples):
            yield from self.compare(was, now, f"{path}[{place}]")
        yield from self._compare_fields(old, new, f"{path}." if path else "")
        self._entered.remove(pair)

    def _compare_fields(self, old: Schema, new: Schema, prefix: str) -> Iterator[Incompatibility]:
        olds, news = old.get("properties", {}), new.get("properties", {})
        added = [name for name in news if name not in olds]
        for name, field in olds.items():
            if name in news:
                yield from self.compare(field, news[name], prefix + name)
            elif twins := [each for each in added if not list(self.compare(field, news[each], ""))]:
                yield Incompatibility(
                    prefix + name, f"was removed, or renamed to {' or '.join(twins)}"
                )
            else:
                yield Incompatibility(prefix + name, "was removed")
        required = [name for name in new.get("required", []) if name not in old.get("required", [])]
        for name in required:
            yield Incompatibility(prefix + name, "is newly required")
        for name in old.get("required", []):
            if name in news and name not in new.get("required", []):
                yield Incompatibility(prefix + name, "is no longer required", breaking=False)
        for name in added:
            if name not in required:
                yield Incompatibility(prefix + name, "was added", breaking=False)


def _compare_values(old: Schema, new: Schema, path: str) -> Iterator[Incompatibility]:
    was, now = _values(old), _values(new)
    if now and not was:
        yield Incompatibility(path, f"is now limited to {', '.join(sorted(now))}")
    elif now:
        for value in sorted(was ^ now):
            change = "no longer takes" if value in was else "also takes"
            yield Incompatibility(path, f"{change} {value}", breaking=value in was)


def _values(schema: Schema) -> set[str]:
    return set(map(json.dumps, [schema["const"]] if "const" in schema else schema.get("enum", [])))


def _variants(schema: Schema, root: Schema) -> list[Schema]:
    """The members of a union, with references followed."""
    if "$ref" in schema:
        return _variants(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [variant for member in members for variant in _variants(member, root)]
    return [schema]


def _kind(schema: Schema) -> str:
    return str(schema.get("format") or schema.get("type", "anything"))


def _kinds(variants: list[Schema]) -> str:
    return " or ".join(sorted(set(map(_kind, variants))))
