"""Reading text as a known type, in the standard spelling or a local one. An ambiguous one is never guessed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.types import is_number
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, replaced_where, require
from sverify_cli.values.date_formats import DateFormat, century_remark, from_formats_or_iso
from sverify_cli.values.parse import parse, parse_scalar
from sverify_cli.values.readings import Candidates, Reading, Remark

Standardise = Callable[[pa.Array], pa.Array]

_AMBIGUOUS_DATE = "the day or the month could come first. Pass --date-format %d/%m/%Y or --date-format %m/%d/%Y"
_AMBIGUOUS_FORMAT = "two of the formats fit it, as different dates. Pass only the --date-format that is meant"


@dataclass(frozen=True)
class Locale:
    """What is known of how one file spells its values."""

    date_formats: Sequence[DateFormat] = ()
    decimal_comma: bool = False
    commas_usual: bool = False
    """Earlier files of the source had decimal commas, but this may be one that we wrote."""
    commas_seen: bool = False
    """A column of this file has decimal commas, so a point in another may mark thousands."""
    semicolons: bool = False
    commas_preferred: bool = False
    """The user said so of an earlier file, and we never write semicolons."""

    @property
    def number_doubt(self) -> str:
        """What to say of a number such as 1,234."""
        return (
            "the separator could mark decimals or thousands. Pass --decimal-comma if this file writes one and a half "
            f"as 1,5; if it writes 1.5, pass {'--forget-options, and ' * self.commas_usual}--money COLUMN to read it "
            "with thousands separators"
        )


def standardised(cells: Cells, standardise: Standardise) -> pa.Array:
    if cells.has_fractions and len(fractions := cells.bare.filter(matches(cells.bare, numbers.MAYBE_GROUPED))):
        require(pc.equal(standardise(fractions), fractions))
    if cells.literal is None:
        return standardise(cells.bare)
    return replaced_where(cells.bare, pc.invert(cells.literal), standardise)


def stored_ladder(kind: pa.DataType, locale: Locale) -> Candidates:
    standard = Reading(kind, partial(parse, kind=kind))
    if is_number(kind):
        return _number_ladder(kind, locale)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        if groups := [each.with_times_of_day() for each in locale.date_formats]:
            return (standard, *formatted_dates(kind, groups, from_formats_or_iso, kind))
        orders = (partial(times.from_local_order, day_first=first) for first in (True, False))
        return (standard, *_rivals(kind, next(orders), next(orders), _AMBIGUOUS_DATE))
    return (standard,)


def formatted_dates(
    kind: pa.DataType, groups: Sequence[Sequence[DateFormat]], to_iso: Callable[..., pa.Array], doubt: pa.DataType
) -> Iterator[Reading]:
    """Each group is one `--date-format`. Where several disagree, a column must fit just one of them."""
    all_formats = [each for group in groups for each in group]
    yield _reading(kind, partial(to_iso, formats=all_formats)).remarking(century_remark(all_formats))
    if len(groups) > 1:
        spellings = [partial(to_iso, formats=group) for group in groups]
        yield from (undecided(doubt, one, other, _AMBIGUOUS_FORMAT) for one, other in combinations(spellings, 2))
        for spelling, group in zip(spellings, groups, strict=True):
            yield _reading(kind, spelling).remarking(century_remark(group))


def _number_ladder(kind: pa.DataType, locale: Locale) -> Candidates:
    def standard(cells: Cells) -> pa.Array:
        # Nobody writes the integer 1 as 1.000 without leaving a doubt.
        if pa.types.is_integer(kind) and not numbers.is_plain(cells.bare, whole=True):
            require(pc.invert(matches(cells.bare, numbers.MAYBE_GROUPED)))
        return parse(cells, kind)

    point = numbers.from_decimal_point if locale.commas_usual else numbers.from_grouped
    agreed, doubt, commas, points = _rivals(kind, numbers.from_decimal_comma, point, locale.number_doubt)
    if locale.decimal_comma or locale.commas_preferred:
        return (commas,) if locale.decimal_comma else (commas, points)
    rivals = (agreed, doubt, replace(commas, reads_decimal_commas=True), points)
    return rivals if locale.commas_usual or locale.commas_seen else (Reading(kind, standard), *rivals)


def _reading(kind: pa.DataType, standardise: Standardise) -> Reading:
    return Reading(kind, lambda cells: parse_scalar(standardised(cells, standardise), kind))


def agreed_text(cells: Cells, one: Standardise, other: Standardise) -> pa.Array:
    text = standardised(cells, one)
    require(pc.equal(text, standardised(cells, other)))
    return text


def undecided(kind: pa.DataType, one: Standardise, other: Standardise, remark: str) -> Reading:
    """The rung of a column that both spellings fit, with different values. Only as text can it stand."""

    def parse_neither(cells: Cells) -> pa.Array:
        text = standardised(cells, one)
        beyond_doubt = text.filter(pc.equal(text, standardised(cells, other)))
        if kind == pa.string():
            return cells.values
        parse_scalar(beyond_doubt, kind)
        return pa.nulls(len(cells), kind)

    example = partial(agreed_text, one=one, other=other)
    return Reading(kind, parse_neither, remark=Remark(remark, example, refuses=kind != pa.string()))


def _rivals(kind: pa.DataType, one: Standardise, other: Standardise, doubt: str) -> Candidates:
    agreed = Reading(kind, lambda cells: parse_scalar(agreed_text(cells, one, other), kind))
    return agreed, undecided(kind, one, other, doubt), _reading(kind, one), _reading(kind, other)
