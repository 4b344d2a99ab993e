"""From the origins of one key to the derived parts and the shares of totals. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from orderloom.codec.roundtrip import write_state
from orderloom.views.definition.joins import Count, Many, Sum
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.view import View
from orderloom.views.generations.parts import Part, check_key, group_of, share_number, state_in
from orderloom.views.generations.tallies import Tally, add_to, tally_of, write_shares
from orderloom.views.projection.failures import ATTEMPTS


@dataclass
class Yield:
    parts: list[Part] = field(default_factory=list)
    error: BaseException | None = None


def yield_of(view: View, key: str, origins: Mapping[int, Part]) -> Yield:
    """Origins that fail yield nothing, so that the result never depends on what came before."""
    for _ in range(ATTEMPTS):
        try:
            return Yield(list(_parts(view, key, origins)))
        except (Exception, SystemExit) as error:
            last = error
    return Yield(error=last)


def _parts(view: View, key: str, origins: Mapping[int, Part]) -> Iterator[Part]:
    states = {
        each.source.name: part.state or state_in(each.source, part.data)
        for each in view.origins
        if (part := origins.get(each.number)) and part.data
    }
    event = next((part.event for part in origins.values() if part.event), None)
    made: dict[type[BaseModel], dict[str, BaseModel]] = {}
    for parameter in view.parameters:
        derivation, model = parameter.derivation, parameter.source.model
        if derivation is None or any(each.name not in states for each in derivation.origins):
            continue
        if model not in made:
            made[model] = derivation.entities(key, [states[o.name] for o in derivation.origins])
        if isinstance(parameter.join, (Sum, Count)):
            if shares := _shares(parameter.join, made[model]):
                number = share_number(parameter.number)
                yield Part(number, key, 0, 0, write_shares(shares), subject=key, event=event)
            continue
        for own_key, state in made[model].items():
            part = _derived(parameter, own_key, state)
            part.subject, part.event = key, event
            yield part


def _shares(total: Sum | Count, entities: Mapping[str, BaseModel]) -> dict[str, Tally]:
    shares: defaultdict[str, Tally] = defaultdict(dict)
    for state in entities.values():
        if group := group_of(state, total.by):
            amount = getattr(state, total.field) if isinstance(total, Sum) else None
            add_to(shares[group], tally_of(amount))
    return shares


def _derived(parameter: Parameter, key: str, state: BaseModel) -> Part:
    if parameter.derivation and parameter.derivation.function:
        check_key(key, "The key of a derived entity")
    data, state = write_state(state)
    row_key = group_of(state, parameter.join.by) if isinstance(parameter.join, Many) else None
    return Part(parameter.number, key, 0, 0, data, row_key, state=state)
