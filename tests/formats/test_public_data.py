"""Real files, compared with what Python's csv module makes of them."""

import csv
import io
import json
import re
from collections import Counter

import pytest

from tests.support import public_data, store_files

pytestmark = pytest.mark.slow


def parsed(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return header, [row + [""] * (len(header) - len(row)) for row in rows if any(row)]


def as_bag(header, rows, columns):
    """In the currency codes, the one column of numbers has two markers for NULL."""
    records = (dict(zip(header, row, strict=True)) for row in rows)
    cells = ([(name, record.get(name, "")) for name in columns] for record in records)
    return Counter(
        tuple("" if name.startswith("Minor") and cell in ("-", "N.A.") else cell for name, cell in row) for row in cells
    )


def replay(cli, files, flags=""):
    """Deliver each file, follow the advice of any refusal, and check the change. Returns those that stay refused."""
    rejected, previous = [], None
    for file in files:
        command, before = f"replace t {file} --create {flags}", store_files()
        while (result := cli(command, status=None)).status:
            assert result.status in (2, 3)
            assert store_files() == before
            if not (advice := re.search("--pad-short-rows|--allow-schema-change", result.err)):
                rejected.append((file.stem, result.err))
                break
            assert advice[0] not in command
            command += f" {advice[0]}"
        else:
            current = parsed(file.read_text("utf-8-sig"))
            if previous:
                (_, *columns), changes = parsed(cli(f"changes t --since {cli.version('t') - 1}").out)
                old, new = as_bag(*previous, columns), as_bag(*current, columns)
                assert Counter(tuple(row[1:]) for row in changes if row[0] == "insert") == new - old, file
                assert Counter(tuple(row[1:]) for row in changes if row[0] == "delete") == old - new, file
            previous = current
    return dict(rejected)


def test_sp500(cli):
    rejected = replay(cli, sorted(public_data("sp500").glob("*.csv")), "--strict")
    assert list(rejected) == ["000"]
    assert "4 field(s)" in rejected["000"]


def test_currency_codes(cli):
    rejected = replay(cli, sorted(public_data("currency-codes").glob("*.csv")))
    assert list(rejected) == ["008"]
    assert "--allow-empty" in rejected["008"]


FLAGS = {
    "sp500": "--rename Company=Security --rename Name=Security --rename 'Sector=GICS Sector' --allow-new-columns",
    "currency-codes": "--rename 'Alphabetic Code=AlphabeticCode' --rename 'Numeric Code=NumericCode' --drop Remark "
    "--rename 'Minor unit=MinorUnit' --rename 'Withdrawal Date=WithdrawalDate' --null - --null N.A.",
}


@pytest.mark.parametrize("name", FLAGS)
def test_every_header_loads_with_the_same_flags_and_no_notice(cli, name):
    """The replays above show that the revisions in between need nothing more."""
    files = sorted(public_data(name).glob("*.csv"))
    headers = [None, *(file.read_bytes().partition(b"\n")[0] for file in files), None]
    for number, file in enumerate(files):
        if name == "sp500" and number > 1 and len(set(headers[number : number + 3])) == 1:
            continue
        rows = parsed(file.read_text("utf-8-sig"))[1]
        wider = "--columns Symbol,Name,Sector,more --drop more" * (name == "sp500" and file.stem == "000")
        if rows:
            result = cli(f"replace t {file} --create --strict --pad-short-rows {FLAGS[name]} {wider} --json").json
            assert result["rows"] == len(rows)
            if name == "sp500" and file.stem in ("150", "151"):
                assert (result["schema_change"], result["deleted"] < 10) == (None, True)


def test_csv_spectrum(cli):
    files = sorted(public_data("csv-spectrum").glob("*.csv"))
    assert files
    for file in files:
        cli(f"source init {file.stem} {file} --all-text")
        assert cli(f"snapshot {file.stem} --format json").json == json.loads(file.with_suffix(".json").read_bytes())
