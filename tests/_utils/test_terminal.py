import logging
import unicodedata
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectra._utils import terminal
from connectra._utils.terminal import track_progress
from connectra._utils.text import escape_control_characters, format_duration, sanitize_text


@given(st.text(st.characters(codec=None, exclude_categories=())))
def test_escape_control_characters_leaves_none(text):
    assert not {"Cc", "Cs"} & {
        unicodedata.category(letter) for letter in escape_control_characters(text)
    }


def test_sanitize_text_keeps_printable_text_and_line_feeds():
    assert sanitize_text("\x1b[2Jé 脑\r\nnext\u202e") == "\\x1b[2Jé 脑\\r\nnext\\u202e"


@pytest.mark.parametrize(
    ("seconds", "text"), [(42.2, "42 seconds"), (600, "10 minutes"), (9000, "2.5 hours")]
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


def test_progress_label_is_not_interpreted(capsys):
    with track_progress("[bold]a[/x]\x1b[2J", 2, 1, show_bar=True) as record_item:
        record_item()
        record_item()
    output = capsys.readouterr().out
    assert "[bold]a[/x]\\x1b[2J" in output
    assert "2/2" in output


@pytest.mark.parametrize(
    ("seconds_per_item", "expected"), [(3.0, ["Folds: about 5 minutes remaining."]), (0.01, [])]
)
def test_eta_is_logged_only_for_long_work(monkeypatch, caplog, capsys, seconds_per_item, expected):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    caplog.set_level(logging.INFO, "connectra")
    with track_progress("Folds", 104, 2, show_bar=False) as record_item:
        for _ in range(4):
            clock.now += seconds_per_item
            record_item()
    assert caplog.messages == expected
    assert capsys.readouterr().out == ""
