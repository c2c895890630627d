"""The command line, as a shell sees it: output, streams and exit status."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import typer.main
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitmill
from logitmill.cli.app import app
from logitmill.synthetic import write_dense

COMMANDS = ["demo", "fit", "predict", "evaluate", "show", "export"]
PROGRAM = [sys.executable, "-m", "logitmill"]
FIT = ["fit", "data.parquet", "--label", "y"]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*[39][0-8](?:;\d+)*m")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, t8):
    monkeypatch.chdir(tmp_path)
    pq.write_table(t8, "data.parquet")
    logitmill.LogisticRegression(alpha=0).fit(t8, "y").save("saved.model")


def invoke(*arguments):
    """In this process, which is much quicker where the streams do not matter."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def in_terminal(*arguments, **environment):
    """What reaches a terminal that is standard error."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    environment = inherited | {"TERM": "xterm-256color", "COLUMNS": "120"} | environment
    with subprocess.Popen([*PROGRAM, *arguments], stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as child:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert child.returncode == 0, shown
    return shown.decode()


def test_fit_says_how_it_took_each_column_and_is_quiet_in_a_pipe(run_cli, t8):
    pq.write_table(t8.append_column("id", pa.array(range(8))), "data.parquet")
    done = run_cli(*FIT, "--alpha", 0, "--exclude", "id", "--output", "new.model")
    assert (done.returncode, done.stderr) == (0, "") and "\x1b" not in done.stdout
    for line in (r"x +number", r"id +left out", r"odds of y = 1", r"x +2\.197225", r"intercept +-1\.098612"):
        assert re.search(line, done.stdout)
    assert invoke("show", "new.model").stdout == done.stdout


def test_predict_writes_kept_columns_and_reasons():
    done = invoke("predict", "saved.model", "data.parquet", "--output", "out.parquet", "--keep", "y", "--reasons", 1)
    found = pq.read_table("out.parquet")
    assert "8 rows" in done.stdout and "class 1" in done.stdout
    assert found.column_names == ["y", "probability", "prediction", "reason_1", "contribution_1"]
    assert_allclose(found["probability"], np.repeat([0.25, 0.75], 4))


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        ([*FIT, "--alpha", 0], "intercept", [-np.log(3)]),
        (["show", "saved.model"], "intercept", [-np.log(3)]),
        (["predict", "saved.model", "data.parquet", "--output", "out.parquet"], "rows", 8),
        (["evaluate", "saved.model", "data.parquet"], "log_loss", 4.498681157 / 8),
        (["export", "saved.model", "--format", "sql", "--output", "out.sql"], "format", "sql"),
        (["demo", "--rows", 1000], "rows", 1000),
    ],
    ids=lambda value: value[0] if isinstance(value, list) and value[0] in COMMANDS else "",
)
def test_json_is_all_that_is_printed(arguments, key, expected):
    done = invoke(*arguments, "--json")
    assert done.exit_code == 0
    assert json.loads(done.stdout, parse_constant=pytest.fail)[key] == pytest.approx(expected)


def test_the_demo_shows_progress_and_recovers_the_truth(run_cli):
    done = run_cli("demo", "--rows", 50_000, "--columns", 5)
    pairs = np.array(re.findall(r"^(?:x\d|intercept) +(\S+) +(\S+)", done.stdout, re.MULTILINE), float)
    assert done.returncode == 0 and len(pairs) == 6 and "rows/s" in done.stderr and "\x1b" not in done.stderr
    assert_allclose(pairs[:, 1], pairs[:, 0], atol=0.06)


def test_cross_validation_chooses_what_the_library_does():
    write_dense("data.parquet", 600, 8)
    done = invoke(*FIT, "--cv", 3, "--alphas", 0.01, "--alphas", 3, "--alphas", 1000, "--output", "cv.model", "--json")
    expected = logitmill.LogisticRegressionCV(cv=3, alphas=[0.01, 3, 1000]).fit("data.parquet", "y")
    assert json.loads(done.stdout)["alpha"] == expected.alpha_ == 3
    assert_allclose(logitmill.load("cv.model").cv_scores_, expected.cv_scores_)


def test_the_default_table_gives_the_printed_coefficients(run_cli, shared_data):
    table = pyarrow.csv.read_csv(shared_data / "published" / "default.csv")
    student = pc.equal(table["student"], "Yes").cast(pa.int8())
    pq.write_table(table.drop_columns("student").append_column("student", student), "default.parquet")
    done = run_cli("fit", "default.parquet", "--label", "default", "--alpha", 0)
    found = re.findall(r"^(?:intercept|balance|income|student) +(-?\d\S*)", done.stdout, re.MULTILINE)
    assert [f"{float(text):.3e}" for text in found] == ["-1.087e+01", "5.737e-03", "3.033e-06", "-6.468e-01"]
    assert "default = Yes" in done.stdout


def test_a_fit_that_stops_short_is_saved_with_status_3(run_cli):
    done = run_cli(*FIT, "--solver", "gd", "--max-iter", 1, "--output", "new.model", "--json")
    assert done.returncode == 3 and done.stderr.startswith("warning: ")
    assert not json.loads(done.stdout)["converged"] and not logitmill.load("new.model").converged_


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "data.parquet"], "--label"),
        ([*FIT, "--alpha", -1], "alpha must be"),
        ([*FIT, "--alpah", 1], "--alpha"),
        ([*FIT, "--memory-limit", "plenty"], "'plenty'"),
        ([*FIT, "--bins", "x"], "--bins"),
        ([*FIT, "--batch-size", 5], "--batch-size does not apply"),
        ([*FIT, "--cv", 3, "--alpha", 1], "--cv chooses alpha"),
        ([*FIT, "--skip", -1], "skip"),
        (["predict", "saved.model", "data.parquet", "--output", "out", "--reasons", -1], "reasons must be"),
        (["predict", "saved.model", "data.parquet", "--output", "out", "--threshold", "nan"], "threshold must be"),
        (["train"], "No such command"),
    ],
)
def test_bad_usage_has_status_2(arguments, words):
    done = invoke(*arguments)
    assert (done.exit_code, done.stdout) == (2, "") and words in done.stderr


def cut_short(t8):
    pq.write_table(t8, "bad.parquet")
    os.truncate("bad.parquet", os.path.getsize("bad.parquet") - 20)


def writing(**columns):
    return lambda _: pq.write_table(pa.table(columns), "bad.parquet")


BAD_INPUT = {
    "missing file": (lambda t8: pq.write_table(t8, "bad1.parquet"), "'bad.parquet'.*'bad1.parquet'"),
    "missing label": (writing(x=[1, 2], Y=[0, 1]), "'bad.parquet' has no column 'y'.*nearest names are 'Y'"),
    "one class": (writing(x=[1, 2], y=["no", "no"]), "one class, 'no'.*'y'"),
    "no rows": (lambda t8: pq.write_table(t8[:0], "bad.parquet"), "no rows.*'bad.parquet'"),
    "infinity": (writing(x=[1, np.inf], y=[0, 1]), "row 1 of 'bad.parquet'.*'x' is inf"),
    "not Parquet": (lambda t8: pyarrow.csv.write_csv(t8, "bad.parquet"), "'bad.parquet'.*Parquet"),
    "cut short": (cut_short, "'bad.parquet'.*cut short"),
}


def contents():
    return {name: open(name, "rb").read() for name in os.listdir()}


def assert_fails_cleanly(run_cli, arguments, pattern):
    before, done = contents(), run_cli(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{pattern}.*\n", done.stderr)
    assert contents() == before


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_one_line_with_status_1_and_overwrites_nothing(run_cli, t8, case):
    prepare, pattern = BAD_INPUT[case]
    prepare(t8)
    assert_fails_cleanly(run_cli, ["fit", "bad.parquet", "--label", "y", "--output", "saved.model"], pattern)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ([*FIT, "--output", "data.parquet"], "one of the inputs"),
        (["predict", "saved.model", "data.parquet", "--output", "data.parquet"], "one of the inputs"),
        (["predict", "saved.model", "data.parquet", "--output", "saved.model"], "one of the inputs"),
        (["predict", "saved.model", "data.parquet", "late.parquet", "--output", "old.parquet"], "'late.parquet'"),
        (["show", "data.parquet"], "not a logitmill model"),
    ],
)
def test_a_failure_leaves_every_file_as_it_was(run_cli, t8, arguments, pattern):
    pq.write_table(t8, "old.parquet")
    pq.write_table(pa.table({"x": [np.inf]}), "late.parquet")
    assert_fails_cleanly(run_cli, arguments, pattern)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_it_quietly_with_the_model_saved(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command, environment = [*PROGRAM, *FIT, "--output", "new.model"], os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"") and logitmill.load("new.model").converged_


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
def test_a_result_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        environment = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run([*PROGRAM, "show", "saved.model"], stdout=full, stderr=subprocess.PIPE, env=environment)
    assert done.returncode == 1 and re.fullmatch(rb"error: .*No space.*\n", done.stderr)


def test_a_terminal_gets_a_progress_bar_that_heeds_no_color():
    coloured, plain = in_terminal(*FIT), in_terminal(*FIT, NO_COLOR="1")
    assert all(re.search(r"pass \d.*rows/s.*loss 0\.\d+", shown) for shown in (coloured, plain))
    assert COLOUR.search(coloured) and not COLOUR.search(plain)
    assert in_terminal(*FIT, "--no-progress") == ""


def test_names_cannot_send_codes_to_the_terminal(t8):
    pq.write_table(t8.rename_columns(["\x1b[2Jx", "y"]), "data.parquet")
    printed = CliRunner().invoke(app, FIT, color=True).stdout
    assert "\x1b" not in printed and r"\x1b[2Jx" in printed


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_does_not_wait_for_the_library(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True)
    assert done.returncode == 0 and b"logitmill" in done.stdout and b"typer" in done.stderr
    assert not re.search(rb"\b(numba|numpy|pyarrow)\b", done.stderr)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_option_and_its_examples_parse(name):
    command, text = typer.main.get_command(app).commands[name], invoke(name, "--help").stdout
    assert all(param.help and (param.opts[0] in text or param.metavar in text) for param in command.params)
    examples = re.findall(rf"^ +logitmill {name}\b(.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


@pytest.mark.parametrize(
    ("words", "expected"),
    [("pre", ["predict"]), ("fit --mem", ["--memory-limit"]), ("export m --format ''", ["onnx", "sql", "json"])],
)
def test_the_shell_can_complete_commands_options_and_choices(run_cli, words, expected):
    asked = {"COMP_WORDS": f"logitmill {words}", "COMP_CWORD": str(len(words.split()))}
    assert run_cli(env=os.environ | asked | {"_LOGITMILL_COMPLETE": "complete_bash"}).stdout.split() == expected
