import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.preprocessing.names import merge_names, normalize_column_name, normalize_name


def test_merge_names_ignores_case_whitespace_width_and_composition():
    names = ["CALL", " call", "Ｃａｌｌ", "New\xa0York", "New  York", "Café", "Cafe\u0301", "SMS"]
    expected = ["Call"] * 3 + ["New York"] * 2 + ["Café"] * 2 + ["SMS"]
    assert merge_names(names) == merge_names(names[::-1]) == dict(zip(names, expected, strict=True))


@pytest.mark.parametrize(
    "names", [("10²", "102"), ("Maße", "Masse"), ("CO₂", "CO2"), ("①", "1"), ("C++", "C")]
)
def test_normalize_name_keeps_different_names_apart(names):
    assert normalize_name(names[0]) != normalize_name(names[1])


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_normalize_name_is_idempotent_and_ignores_composition(name):
    assert normalize_name(normalize_name(name)) == normalize_name(name)
    assert normalize_name(unicodedata.normalize("NFD", name)) == normalize_name(name)


def test_normalize_column_name_keeps_combining_marks():
    assert normalize_column_name("काम") != normalize_column_name("कीम")
    assert normalize_column_name("Home_Town:String") == "home town"
