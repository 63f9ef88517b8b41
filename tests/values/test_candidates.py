"""The quick screening of candidate readings ends on the one that trying each would."""

import random
from dataclasses import replace

import pyarrow as pa
import pytest

from sverify_cli.values.candidates import Locale, inferred_candidates
from sverify_cli.values.cells import Cells
from sverify_cli.values.readings import narrowed
from tests.support import mostly_slow

SPELLINGS = [
    *("0", "-7", "007", "+1", "1" * 25, "1.5", ".5", "-5.", "1e+5", "12E3", "0.10000000000000001", "47000", "0x1F"),
    *("1,5", "1.234", "1.234,5", "1,234.5", "1.234.567", "1 234,5", "1'234", "1\u2019234,5", "1\xa0234", "1,5e3"),
    *("NaN", "-inf", "Infinity", "TRUE", "fal\u017fe", "n/a", "#DIV/0!", "#\u212a!", "-", ".", "\\N", "None", "paid"),
    *("2030-01-31", "2030-01-31 10:00", "2030-01-31T10:00:00.123456789Z", "31/01/2030", "2030/1/31 at noon"),
    *(
        "3 March 2030",
        "3 März 2030",
        "$5",
        "USD 5",
        "5 kr",
        "R$ 5",
        "$ -",
        "\uff15",
        "1.2.3.4",
        "25-Mar-57",
        "5 €",
        "€(5)",
        "5-",
        "\u22125",
        "12%",
        "555-1234",
        "text 1F",
        "é1",
        "",
    ),
]


def random_cell(rng):
    cell = rng.choice(SPELLINGS)
    place = rng.randint(0, len(cell))
    return cell if rng.random() < 0.7 else cell[:place] + rng.choice(" \n-.,/0e$é\u0663") + cell[place + 1 :]


@pytest.mark.parametrize("locale", mostly_slow([Locale(), Locale(";", usual_mark=","), Locale(",", given_mark=",")], 3))
def test_no_reading_that_fits_is_passed_over(locale):
    rng, candidates = random.Random(1), inferred_candidates(locale)
    columns = [[cell] for cell in SPELLINGS] + [[None, random_cell(rng)] for _ in range(60)]
    for column in columns:
        cells = Cells(pa.array(column, pa.string()), null_markers=["paid"] * rng.randint(0, 1))
        passed_over = [each for each in candidates if each.screen and not narrowed((each,), cells)]
        assert narrowed(tuple(replace(each, screen="") for each in passed_over), cells) == (), column
