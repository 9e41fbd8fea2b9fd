"""A secret is planted in each place where a user can give one. The job gets it, and nothing that we write has it.

The launcher is a mock, but for the last test.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from timeline_analyzer import analyze

from .mock_launcher import HERE, program, run, stored, wrapped
from .planted_secrets import Planter, environment, launcher_options, program_arguments
from .real_hosts import need_open_mpi

# It keeps what it was given. Then it prints each value of the file `values` that it got, bare and as programs spell it.
TELLTALE = f"""#!{sys.executable} -S
import json, os, shlex, sys, urllib.parse
given = [*sys.argv[1:], *os.environ.values()]
got = [value for value in json.load(open("values")) if any(value in word for word in given)]
print(json.dumps(got), file=open("got", "a"))
print(sys.argv, shlex.join(sys.argv), sep="\\n")
for value in got:
    print(value, repr(value), json.dumps(value), shlex.quote(value), urllib.parse.quote(value), sep="\\n")
print("total images/sec:", 100 + int(os.environ.get("V", 0)), flush=True)
if os.environ.get("FAIL"):
    raise ValueError("refused: " + " ".join(got).replace("\\n", " "))
"""


def telltale(planter):
    Path("values").write_text(json.dumps(list(planter.values.values())))
    program("job", TELLTALE)


def what_the_jobs_got(planter):
    places = {value: place for place, value in planter.values.items()}
    return [{places[value] for value in json.loads(line)} for line in Path("got").read_text().splitlines()]


def reports(cli, command, folder, formats=("text", "markdown", "json")):
    results = [cli(command, folder, "--format", form, *flags) for form in formats for flags in ([], ["--redact"])]
    assert [result.code for result in results] == [0] * len(results)
    return "".join(result.out + result.err for result in results)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_run(cli, mock_launcher, seed):
    planter = Planter(seed)
    flags = ["--env", f"HF_TOKEN={planter.new('--env', 'awkward')}", f"--mca=a_password={planter.new('--mca')}"]
    assigned = f"DB_PASSWORD={planter.new('assignment', 'awkward')}"
    command = [assigned, *HERE, *launcher_options(planter), "./job", *program_arguments(planter)]
    shell = os.environ | environment(planter) | {"FAIL": "1"}
    telltale(planter)
    done = run(wrapped(*command, flags=flags), env=shell)
    assert what_the_jobs_got(planter) == [set(planter.values)]
    assert all(value in done.stdout for value in planter.values.values())
    ours = done.stderr.partition("ValueError: refused")[2].partition("\n")[2]
    assert "The job died" in ours and planter.leaks_in_text(ours) == []
    assert cli("analyze", "run", "--html", "page.html").code == 0
    assert planter.leaks_in("run", "scratch", "page.html") == {}
    shown = reports(cli, "analyze", "run") + cli("watch", "run").out + cli("rank", "run", "--format=csv").out
    dry = run(wrapped(*command, flags=[*flags, "--dry-run"]), env=shell)
    assert "${HF_TOKEN}" in dry.stdout and planter.leaks_in_text(shown + dry.stdout + dry.stderr) == []


@pytest.mark.smoke
def test_a_script_and_its_launcher_hide_each_others_secrets(mock_launcher):
    """Only the script's supervisor sees the flag's name, and only the launcher's sees what the script exports."""
    planter = Planter(0)
    Path("vault").write_text(planter.new("exported", "awkward"))
    early = f"early_key={planter.new('in the script')}; echo $early_key"
    kept = 'cp -r "$HVD_TIMELINE_STAND_INS" stand-ins'  # as a kill -9 would leave it on the disk
    program("submit.sh", f'{early}\n{kept}\nexport HUB_TOKEN=$(<vault)\nmpirun -np 1 ./job "$2" $early_key')
    command = ["./submit.sh", "--github-token", planter.new("script's flag", "awkward")]
    flags = ["--env", f"HF_TOKEN={planter.new('--env', 'awkward')}"]
    telltale(planter)
    assert run(wrapped(*command, flags=flags)).returncode == 0
    assert what_the_jobs_got(planter) == [set(planter.values)]
    assert "${HUB_TOKEN}" in Path("run/script.log").read_text() and planter.leaks_in("run", "stand-ins") == {}


def test_a_command_inside_bash_c_is_pasted_with_the_shells_values(mock_launcher):
    planter = Planter(3)
    inner = f"A_TOKEN={planter.new('A_TOKEN')} ./job --api-key '{planter.new('API_KEY')}' --max-tokens 9 \"$1\""
    command = [*HERE, "bash", "-c", inner, "--password", planter.new("PASSWORD", "awkward")]
    telltale(planter)
    run(wrapped(*command))
    assert planter.leaks_in("run") == {} and stored()["command"][-3:] == [
        "A_TOKEN=${A_TOKEN} ./job --api-key '${API_KEY}' --max-tokens 9 \"$1\"",
        "--password",
        "${PASSWORD}",
    ]
    # These variables are not exported, so the job can get them only through its command.
    variables = "".join(f"{name}={shlex.quote(value)}; " for name, value in planter.values.items())
    subprocess.run(["bash", "-c", variables + stored()["launched"]], check=True, timeout=60)
    assert what_the_jobs_got(planter) == [set(planter.values)] * 2


def sweep_with_secrets(planter, *flags):
    fixed = json.dumps(planter.new("file", "awkward"))
    Path("try.toml").write_text(f"[fixed.env]\nWANDB_API_KEY = {fixed}\nV = 50\n")
    tried = [f"--env=HF_TOKEN={planter.new(place, 'awkward')}" for place in ("first", "second")]
    tried += ["--arg", f"hub_token={planter.new('--arg')}"]
    command = [*HERE, "./job", "--github-token", planter.new("command"), "--key-file", "a.pem"]
    telltale(planter)
    return ["sweep", "try.toml", *tried, "--out", "s", "--repeats", "1", "--format=json", *flags, "--", *command]


def forget_the_runs_of(*names):
    """As if the sweep had been stopped before them."""
    listed = [entry["name"] for entry in json.loads(Path("s/sweep.json").read_text())["configurations"]]
    for index in map(listed.index, names):
        subprocess.run(["rm", "-r", *Path("s/runs").glob(f"c{index:03}-*")], check=True)
    Path("got").unlink()


FIRST, SECOND = (f"HF_TOKEN=${{HF_TOKEN{number}}} hub_token=${{HUB_TOKEN}}" for number in ("", "_2"))
IN_THE_SECOND = {"command", "file", "second", "--arg"}


def test_a_sweep_gives_each_job_its_own_value_also_after_resuming(cli, mock_launcher):
    planter = Planter(4)
    sweep = sweep_with_secrets(planter)
    dry, first = cli(*sweep[:2], "--dry-run", *sweep[2:]), cli(*sweep)
    commands = {row["name"]: row["command"] for row in first.json["configurations"]}
    assert set(commands) == {"baseline", FIRST, SECOND} and 'HF_TOKEN="${HF_TOKEN_2}"' in commands[SECOND]
    expected = [{"command"}, {"command", "file", "first", "--arg"}, IN_THE_SECOND]
    assert set(map(frozenset, what_the_jobs_got(planter))) == set(map(frozenset, expected))
    forget_the_runs_of(SECOND)
    again = cli(*sweep)
    assert again.code == 0 and what_the_jobs_got(planter)[0] == IN_THE_SECOND
    shown = reports(cli, "rank", "s", ("text", "markdown", "json", "csv")) + cli("rank", "s", "--html=page.html").out
    shown += "".join(result.out + result.err for result in (dry, first, again))
    assert planter.leaks_in("s", "page.html") == {} and planter.leaks_in_text(shown) == []

    as_release_1_stored_it(planter)
    forget_the_runs_of(f"HF_TOKEN={planter.values['second']} hub_token={planter.values['--arg']}")
    assert planter.leaks_in_text(reports(cli, "rank", "s", ("json",))) == []
    assert cli(*sweep).code == 0 and what_the_jobs_got(planter)[0] == IN_THE_SECOND
    assert planter.leaks_in("s") == {}


def as_release_1_stored_it(planter):
    """It hid the values of variables in commands, and those of a few flags."""
    places = {"WANDB_API_KEY": "file", "HF_TOKEN": "first", "HF_TOKEN_2": "second", "HUB_TOKEN": "--arg"}
    record = json.loads(Path("s/sweep.json").read_text())
    record["command"][record["command"].index("${GITHUB_TOKEN}")] = planter.values["command"]
    for entry in record["configurations"]:
        command = entry.pop("command").replace('"${GITHUB_TOKEN}"', planter.values["command"])
        text = json.dumps(entry)
        for name, place in places.items():
            text = text.replace(f"${{{name}}}", json.dumps(planter.values[place])[1:-1])
        entry.update(json.loads(text), command=command.replace("HF_TOKEN_2", "HF_TOKEN"))
    Path("s/sweep.json").write_text(json.dumps(record))


def test_a_search_keeps_no_secret_in_its_grids(cli, mock_launcher):
    planter = Planter(5)
    sweep = sweep_with_secrets(planter, "--runs", "2")
    first, again = cli(*sweep), cli(*sweep)
    assert json.loads(Path("s/sweep.json").read_text())["search"]["grids"] and again.code == 0
    assert len(what_the_jobs_got(planter)[1]) == len(IN_THE_SECOND)
    assert planter.leaks_in("s") == {} and planter.leaks_in_text(first.out + first.err + again.out + again.err) == []


@pytest.mark.parametrize("series", [["tune", "--runs", "4"], ["sweep", "--env", "V=1"]])
def test_a_baseline_that_fails_with_its_secrets(cli, mock_launcher, monkeypatch, series):
    planter = Planter(6)
    for name, value in (environment(planter) | {"FAIL": "1"}).items():
        monkeypatch.setenv(name, value)
    command = [*HERE, *launcher_options(planter), "./job", *program_arguments(planter)]
    telltale(planter)
    results = [cli(*series, "--out", "s", "--", *command) for _ in range(2)]
    assert [result.code for result in results] == [1, 1] and "ValueError: refused" in results[1].err
    assert planter.leaks_in("s") == {} and planter.leaks_in_text("".join(r.out + r.err for r in results)) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "mpirun", "./job", "--api-key", "{}"],
        ["run", "--env", "HF-TOKEN={}", "--", *HERE, "true"],
        ["HF_TOKEN={}", "run"],
        ["analyze", "https://me:{}@localhost/job.log"],
        ["sweep", "--arg", "api key={}", "--out", "s", "--", *HERE, "true"],
        ["sweep", "--arg", "api_key={}", "--out", "s", "--", *HERE, "sh", "-c", "true"],
    ],
)
def test_an_error_quotes_no_secret(cli, mock_launcher, arguments):
    planter = Planter(7)
    result = cli(*(word.format(planter.new("argument")) for word in arguments))
    assert result.code == 2 and "error" in result.err and planter.leaks_in_text(result.err) == []


@pytest.mark.parametrize("padding", range(90, 200, 12))
def test_a_users_own_log_wherever_the_quote_is_cut(cli, tmp_path, padding):
    planter = Planter(padding)
    earlier, named = planter.new("named earlier"), planter.new("named here")
    log = tmp_path / "own.log"
    log.write_text(
        f"+ export HF_TOKEN={earlier}\nTraceback (most recent call last):\n"
        f"ValueError: {'x' * (padding - 20)} {earlier} {{'api_key': '{named}'}}\n"
    )
    shown = cli("analyze", log, "--format=json").out + repr(analyze(logs=[log]))
    assert "ValueError: xxx" in shown and planter.leaks_in_text(shown) == []


def test_a_run_that_release_1_stored_with_its_secrets(cli, mock_launcher):
    planter = Planter(8)
    run(wrapped(*HERE, "false"))
    command = [*HERE, "./job", *program_arguments(planter)]
    Path("run/run.json").write_text(json.dumps(stored() | {"command": command, "launched": shlex.join(command)}))
    Path("run/job.log").write_text(f"Traceback (most recent call last):\nValueError: {planter.values['flag']}\n")
    shown = reports(cli, "analyze", "run")
    assert "ValueError: ${API_KEY}" in shown and planter.leaks_in_text(shown) == []


@pytest.mark.real
def test_real_mpirun_with_four_ranks_and_tagged_output(tmp_path, monkeypatch):
    need_open_mpi()
    monkeypatch.chdir(tmp_path)
    planter = Planter(9)
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "4", "--tag-output"]
    exported = ["-x", f"WANDB_API_KEY={planter.new('-x', 'punctuated')}"]
    command = [*mpirun, *exported, "./job", *program_arguments(planter)]
    shell = os.environ | environment(planter)
    telltale(planter)
    assert run(wrapped(*command), env=shell).returncode == 0
    assert what_the_jobs_got(planter) == [set(planter.values)] * 4 and planter.leaks_in("run") == {}
