"""Messages name keywords in Python and flags in the command."""

import ast
import inspect
import logging
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.cli import export
from dgl_infomax.cli.main import COMMANDS, build_parser, main
from dgl_infomax.errors import InputError, Message, Option

PACKAGE = Path(di.__file__).parent


@pytest.mark.parametrize(
    ("option", "keyword", "flag"),
    [
        (Option("id_column"), "`id_column`", "--id-column"),
        (Option("overwrite", True), "overwrite=True", "--overwrite"),
        (Option("progress", False), "progress=False", "--no-progress"),
        (Option("header", "yes"), "header='yes'", "--header yes"),
        (Option("hold_out", 0.1), "hold_out=0.1", "--hold-out 0.1"),
        (Option("max_steps", 0), "max_steps=0", "--max-steps 0"),
        (Option("types", "user,user"), "types='user,user'", "--types user,user"),
        (Option("id_column", "user id"), "id_column='user id'", "--id-column 'user id'"),
        (Option("id_column", "名\ufdd0"), "id_column='名\\ufdd0'", "--id-column '名\ufdd0'"),
        (Option("model", python="load_model()"), "load_model()", "--model"),
    ],
)
def test_error_keeps_both_wordings_when_pickled_and_wrapped(option, keyword, flag):
    inner = pickle.loads(pickle.dumps(InputError(f"Specify {option}.")))
    error = InputError(f"a.csv: {inner.text}")
    assert (str(error), error.args) == (f"a.csv: Specify {keyword}.", (f"a.csv: Specify {keyword}.",))
    assert error.format_for_command() == f"a.csv: Specify {flag}."
    assert error.options == inner.options == [option]


FRAGMENTS = [
    "\ufdd0",
    "--out",
    " --header yes",
    "/a/b --out c/d",
    "'",
    '"',
    "`",
    "%s",
    "{}",
    '["lr"]',
    "[1, 2, 3]",
]


@given(*[st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join)] * 2)
def test_error_keeps_user_text_unchanged(before, after):
    error = InputError(f"{before}{Option('lr')}{after}")
    assert (str(error), error.format_for_command()) == (f"{before}`lr`{after}", f"{before}--lr{after}")


def test_command_names_flag_and_python_names_keyword(tmp_path, capsys):
    for arguments, flag in ((["--max-steps", "x"], "--max-steps"), (["--id-column", "x"], "--id-column")):
        assert main(["embed", "synthetic:small", "--out", str(tmp_path), *arguments]) == 2
        assert capsys.readouterr().err.startswith(f"error: {flag} ")
    with pytest.raises(InputError, match=r"^`max_steps` .*'x'"):
        di.DGI(max_steps="x")
    with pytest.raises(InputError, match=r"^`id_column` applies"):
        di.load("synthetic:small", id_column="id")


def test_log_records_name_flags_only_on_command_stderr(monkeypatch, capsys, caplog):
    def log_messages(args):
        log = logging.getLogger("dgl_infomax.test")
        log.warning(Message(f"100% of {Option('hold_out')}"))
        log.warning("not scored: %s", InputError(f"Specify {Option('labels')}."))

    monkeypatch.setattr(export, "run", log_messages)
    assert main(["export", "run", "out.csv"]) == 0
    assert capsys.readouterr().err == "100% of --hold-out\nnot scored: Specify --labels.\n"
    assert caplog.messages == ["100% of `hold_out`", "not scored: Specify `labels`."]


@pytest.fixture(scope="module")
def modules():
    return {str(path.relative_to(PACKAGE)): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def get_callee(node):
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def iter_message_strings(node):
    """Yield the string constants under `node`, except docstrings, help texts and declarations of flags."""
    match node:
        case ast.Expr(ast.Constant()) | ast.keyword("help"):
            return
        case ast.Call() if re.search(r"(add_\w+|^_option|^option)$", get_callee(node)):
            return
        case ast.Constant(str()):
            yield node
    for child in ast.iter_child_nodes(node):
        yield from iter_message_strings(child)


def test_no_message_contains_literal_flag(modules):
    violations = [
        f"{name}:{node.lineno}: {node.value}"
        for name, module in modules.items()
        for node in iter_message_strings(module)
        if re.search(r"(?<![\w-])--(?!help)[a-z]", re.sub(r"dgl-infomax [^`]*", "", node.value))
    ]
    assert violations == []


def test_every_option_is_flag_or_keyword(modules, capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            build_parser().parse_args([command.__name__.rpartition(".")[2].replace("_", "-"), "--help"])
    names = {flag.replace("-", "_") for flag in re.findall(r"^ +--([\w-]+)", capsys.readouterr().out, re.M)}
    functions = [getattr(di, name) for name in di.__all__] + [di.DGI.fit, di.DGI.embed]
    names |= {
        name
        for function in filter(inspect.isfunction, functions)
        for name in inspect.signature(function).parameters
    }
    used_names = {
        node.args[0].value
        for module in modules.values()
        for node in ast.walk(module)
        if get_callee(node) == "Option" and isinstance(node.args[0], ast.Constant)
    }
    assert "overwrite" in used_names
    assert used_names - names == set()


def test_no_option_is_logged_or_raised_outside_message(modules):
    violations = [
        f"{name}:{node.lineno}"
        for name, module in modules.items()
        for node in ast.walk(module)
        if re.fullmatch(r"log\.\w+|print|warnings\.warn|(Value|Type|Runtime|Key|OS)Error", get_callee(node))
        and any(get_callee(child) == "Option" for child in ast.walk(node))
        and not any(get_callee(child) == "Message" for child in ast.walk(node))
    ]
    assert violations == []


def test_wrapped_input_errors_keep_their_options(modules):
    violations = [
        f"{name}:{node.lineno}: interpolate {handler.name}.text"
        for name, module in modules.items()
        for handler in ast.walk(module)
        if isinstance(handler, ast.ExceptHandler)
        and handler.type
        and ast.unparse(handler.type) == "InputError"
        for node in ast.walk(handler)
        if isinstance(node, ast.FormattedValue) and ast.unparse(node.value) == handler.name
    ]
    assert violations == []
