from dgl_infomax.io.options import list_source_files


def test_glob_pattern_matches_in_a_directory_whose_name_has_brackets(tmp_path):
    directory = tmp_path / "export[1]"
    directory.mkdir()
    for name in ("a.csv", "b.csv", "notes.txt"):
        (directory / name).write_text("0,1\n")
    expected = [directory / "a.csv", directory / "b.csv"]
    assert list_source_files(directory / "*.csv") == expected
    assert list_source_files(tmp_path / "export*" / "*.csv") == expected
