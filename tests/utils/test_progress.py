import io
import re
import sys

import pytest

from dgl_infomax.utils import progress
from dgl_infomax.utils.progress import create_progress_bar


def test_redirected_stderr_gets_first_and_last_line_of_a_fast_loop(capsys):
    with create_progress_bar(enabled=True, desc="training", total=1000) as bar:
        for step in range(1000):
            bar.set_postfix_str(f"loss {step}")
            bar.update()
    first, last = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"training: +0% 0/1000 \[.*\]", first)
    assert re.fullmatch(r"training: 100% 1000/1000 \[.*loss 999\]", last)


@pytest.mark.parametrize("options", [{}, {"leave": False}, {"bar_format": "{l_bar}{bar}| {n}/{total}"}])
def test_nested_bars_log_each_interval_without_control_characters(capsys, monkeypatch, options):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    for _ in create_progress_bar(range(2), enabled=True, desc="outer", **options):
        assert list(create_progress_bar("abc", enabled=True, desc="inner", **options)) == ["a", "b", "c"]
    log = capsys.readouterr().err
    assert re.fullmatch(r"((outer|inner): [ -~]+\n)+", log)
    assert (log.count(" 1/2"), log.count(" 2/3")) == (1, 2)


@pytest.mark.parametrize("options", [{"enabled": False}, {"enabled": True, "delay": 60}])
def test_disabled_or_delayed_bar_prints_nothing(capsys, options):
    assert list(create_progress_bar(range(3), **options)) == [0, 1, 2]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("attributes", [{"isatty": lambda _: True}, {"__module__": "ipykernel.iostream"}])
def test_terminal_and_notebook_get_a_bar(monkeypatch, attributes):
    monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), attributes)())
    list(create_progress_bar(range(3), enabled=True))
    assert "\r100%|" in sys.stderr.getvalue()
