import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from sverify_cli.cli.main import main
from sverify_cli.cli.output import Output


def on_screen(command, columns=100):
    """`cli.terminal`, without the start of a process."""
    screen = io.TextIOWrapper(io.BytesIO())
    screen.isatty = lambda: True
    with (
        redirect_stdout(screen),
        redirect_stderr(screen),
        mock.patch.dict("os.environ", COLUMNS=str(columns), TERM="xterm"),
    ):
        main(shlex.split(command))
    return screen.buffer.getvalue().decode()


def plain(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def test_a_long_table_says_what_it_leaves_out(cli):
    cli.init("t", "n\n" + "".join(f"{n}\n" for n in range(100)))
    assert "60 more row(s)" in plain(on_screen("snapshot t"))
    assert " 99\n" in " " + cli("snapshot t --format table").out.replace("\n", "\n ")


def test_changed_cells_stand_out(orders):
    orders("replace orders -", stdin="id,amount\n2,6\n3,50\n")
    coloured = orders.terminal("changes orders --since 0 --key id")
    assert "\x1b[1;32m6" in coloured
    rows = [line.split() for line in plain(coloured).splitlines()[2:5]]
    assert rows == [["-", "1", "30"], ["~", "2", "5", "→", "6"], ["+", "3", "50"]]
    assert "\x1b" not in orders.terminal("changes orders --since 0 --key id", NO_COLOR="1")


def test_a_wide_update_shows_only_what_changed(cli):
    header, row = ",".join(f"column_{n}" for n in range(50)), ",".join(f"value {n}" for n in range(50))
    cli.init("t", f"{header}\n{row}\n")
    cli("replace t -", stdin=f"{header}\n{row.replace('value 41', 'other')}\n")
    lines = plain(on_screen("changes t --since 0 --key column_0", columns=80)).splitlines()
    assert [line.split() for line in lines[:2]] == [
        ["~", "column_0:", "value", "0"],
        ["column_41", "value", "41", "→", "other"],
    ]


@pytest.mark.parametrize(
    "command",
    [
        "snapshot t",
        "snapshot t --format csv",
        "changes t --since start",
        "log t",
        "schema t",
        "apply t --delete-row '[red]x[/red]\x1b[2J2'",
    ],
)
def test_users_text_stays_text(cli, command):
    text = "[red]x[/red]\x1b[2J"
    cli.init("t", f"{text}\n{text}\n", f"-m '{text}'")
    shown = on_screen(command)
    assert "[red]x[/red]" in plain(shown)
    assert "\x1b[2J" not in shown


def test_binary_formats_are_not_for_a_terminal(orders):
    assert "not for a terminal" in on_screen("snapshot orders --format parquet")


def test_slow_work_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr("sverify_cli.cli.output._SECONDS_BEFORE_A_BAR", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    output = Output(as_json=False)
    for output.shows_progress in (False, True):
        with output.progress("reading [big].csv", 10) as advance:
            advance(5)
        assert ("reading [big].csv" in capsys.readouterr().err) == output.shows_progress


def test_a_wide_table_says_what_it_leaves_out(cli):
    header = ",".join(f"column_{n}" for n in range(30))
    cli.init("t", header + "\n" + "".join(f"{n}{',1' * 29}\n" for n in range(8)))
    assert "22 more column(s) from 'column_8' on" in plain(on_screen("snapshot t", columns=80))
    cli("replace t -", stdin=header + "\n" + "".join(f"{n}{',2' * 29}\n" for n in range(8)))
    lines = plain(on_screen("changes t --since 0", columns=80)).splitlines()
    assert max(map(len, lines)) <= 80
    shown = " ".join(lines)
    assert shown.count("column_29: ") == 10
    assert "--key shows only the changed cells; 6 more row(s) not shown" in shown
