from types import SimpleNamespace

from runlane.cli.output import table

ROWS = [SimpleNamespace(id="1", name="注文 [b]", state="failed"), SimpleNamespace(id="22", name="a\nb", state="queued")]


def test_a_table_is_aligned_by_width_on_screen_and_folds_only_in_a_terminal_that_is_too_narrow(capsys, monkeypatch):
    show = table("id, name, state", empty="None.")
    show(ROWS)
    assert capsys.readouterr().out == "id  name      state\n1   注文 [b]  failed\n22  a\\nb      queued\n"

    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "20"}.items():
        monkeypatch.setenv(name, value)
    show(ROWS)
    assert capsys.readouterr().out.splitlines()[1] == "1   注文 [b]  \x1b[31mfailed\x1b[0m"
    monkeypatch.setenv("COLUMNS", "16")
    show(ROWS)
    assert len(capsys.readouterr().out.splitlines()) > 3
