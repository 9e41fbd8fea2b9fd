"""Which names and forms count as secrets, and which do not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timeline_analyzer.jobs.process.relay import JobLog
from timeline_analyzer.options.secret_names import is_secret
from timeline_analyzer.options.secrets import Secrets, is_same_but_for_secrets, known_secrets

from .planted_secrets import Planter
from .synthetic import SAMPLES

SECRET = """
HF_TOKEN HF_TOKEN_2 HF_TOKEN_WRITE PGPASSWORD MYSQL_PWD SLURM_JWT AWS_ACCESS_KEY_ID API_KEY_PROD DB_PASS --token
--aws_secret_access_key --api_token --push_to_hub_token --wandb_key --use_auth_token --github-token -apiKey --passphrase
wandb.api_key client_secret OMPI_MCA_my_secret_token
"""
NO_SECRET = """
--max-tokens --tokenizer --tokenizer-model --max_new_tokens --pad_token --eos-token-id --moe-token-dispatcher-type
--num_key_value_heads --json-keys --input-key --sort_key --token-file --key-path --calculate-per-token-loss --no-auth
--keyboard --bypass --author --backward-passes-per-step TOKENIZERS_PARALLELISM SSH_AUTH_SOCK PWD OLDPWD XAUTHORITY
NCCL_IB_PKEY FI_MR_KEY_SIZE HF_TOKEN_PATH
"""


def test_a_name_is_judged_by_its_words():
    assert [name for name in SECRET.split() if not is_secret(name)] == []
    assert [name for name in NO_SECRET.split() if is_secret(name)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+ train --api-key abc --lr 1", "+ train --api-key ${API_KEY} --lr 1"),
        ("train --password \\\n  'a b' x", "train --password \\\n  '${PASSWORD}' x"),
        ("['train', '--hub-token', 'abc']", "['train', '--hub-token', '${HUB_TOKEN}']"),
        ("Namespace(api_key='abc', lr=1)", "Namespace(api_key='${API_KEY}', lr=1)"),
        ('{"hub_token":"abc","n":1}', '{"hub_token":"${HUB_TOKEN}","n":1}'),
        ("  wandb_api_key: abc", "  wandb_api_key: ${WANDB_API_KEY}"),
        ("  wandb_key ........... abc", "  wandb_key ........... ${WANDB_KEY}"),
        ("--export=ALL,HF_TOKEN=abc,N=1;DB_PASS=1a", "--export=ALL,HF_TOKEN=${HF_TOKEN},N=1;DB_PASS=${DB_PASS}"),
        ("--export=HF_TOKEN=a,b1,ALL", "--export=HF_TOKEN=${HF_TOKEN},ALL"),
        ("mpiexec -genv HF_TOKEN abc x", "mpiexec -genv HF_TOKEN ${HF_TOKEN} x"),
        ("at https://me:p%40ss@h/x?token=abc&n=1", "at https://me:${URL_PASSWORD}@h/x?token=${TOKEN}&n=1"),
        ("Authorization: Bearer abc.123def", "Authorization: Bearer ${AUTHORIZATION}"),
        ("bad login hf_" + "aB3" * 11, "bad login ${HF_TOKEN}"),
        ("AWS_SECRET_ACCESS_KEY=/" + "aB3+" * 10, "AWS_SECRET_ACCESS_KEY=${AWS_SECRET_ACCESS_KEY}"),
        ("credentialSecret=abc", "credentialSecret=${CREDENTIAL_SECRET}"),
        ("API_KEY='cut before its end", "API_KEY='${API_KEY} before its end"),
    ],
)
def test_the_forms_in_a_text(text, expected):
    assert Secrets().text(text) == expected == Secrets().text(expected)
    assert Secrets().log(text.replace("\\\n", "").encode()) == expected.replace("\\\n", "").encode()


@pytest.mark.parametrize(
    "text",
    [
        "tokens/s: 123456789 | time/token=12.5ms | token_acc: 0.91 | total_token=123456789",
        "Missing key: fc.bias; sorted(x, key=len); token = tokenizer.encode(text)[0]",
        "me@node-b's password: Permission denied (publickey,password).",
        "pass --token to log in, or set use_auth_token=True; api_key=None",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json",
        'train --api-key "$KEY" --hub-token $(cat file) --use_auth_token --lr 1',
        "store based barrier on rank: 0, for key: store_based_barrier_key:1 (world_size=2)",
        "KeyError: 'label'; InvalidTokenException: expired",
        "tcp://node-a:29500 and ssh://git@node-a/repo",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert Secrets().text(text) == text


def test_no_sample_log_is_changed():
    logs = [path.read_bytes() for path in SAMPLES.rglob("*.log")]
    assert logs and [Secrets().log(log) for log in logs] == logs


def test_a_short_value_goes_only_as_a_whole_word_and_a_common_one_only_beside_its_name():
    secrets = Secrets()
    secrets.learn_settings({"A_PASSWORD": "gpu7x", "B_PASSWORD": "1234", "C_PASSWORD": "rank", "D_PASS": "PASSWORD"})
    line = "gpu7x gpu7x2 rank 0: 1234 images/sec B_PASSWORD=1234 ${C_PASSWORD}"
    assert secrets.text(line) == "${A_PASSWORD} gpu7x2 rank 0: 1234 images/sec B_PASSWORD=${B_PASSWORD} ${C_PASSWORD}"


@pytest.mark.parametrize("cut", [8, 20, 32])
def test_a_value_that_the_launcher_has_cut_in_two(cut):
    secrets, value = Secrets(), "3f9a7c1e5b0d2468ace013579bdf86420eca97b5"
    secrets.learn("A_KEY", value)
    log = "[1,0]<stdout>:got {}[1,1]<stdout>:step 1\n[1,0]<stdout>:{} now\n"
    assert secrets.log(log.format(value[:cut], value[cut:]).encode()).decode() == log.format("${A_KEY}", "${A_KEY}")


def test_a_stored_command_matches_whatever_its_placeholders_stood_for():
    assert is_same_but_for_secrets(["KEY_FILE=${KEY_FILE}", "a ${B} c"], ["KEY_FILE=a.pem", "a ${D} c"])
    assert not is_same_but_for_secrets(["--api-key", "${API_KEY}", "1"], ["--api-key", "${API_KEY}", "2"])


PIECES = ["--api-key", "A_TOKEN", "key", "=", ":", " ", "'", '"', "\\", "\n", "${", "}", "://", "@", "abc12345", "é"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.binary())
def test_any_bytes_keep_their_lines_and_all_that_names_no_secret(text, noise):
    data = text.encode() + b"\n" + noise
    assert Secrets().log(data).count(b"\n") == data.count(b"\n")
    assert Secrets().log(noise + b" a token ") == noise + b" a token "


@pytest.mark.parametrize("chunk_bytes", [7, 4096, 65_521, 65_536])
@pytest.mark.parametrize("end", ["\n", "\r", " "])
def test_no_secret_is_split_between_two_writes_of_the_log(tmp_path, chunk_bytes, end):
    planter = Planter(1)
    known_secrets.cache_clear()
    known_secrets().learn("A_TOKEN", known := planter.new("known"))
    output = f"{known} step{end}" * 9000 + "".join(
        f"{'.' * 3000} B_TOKEN={planter.new(f'named {number}')}{end}" for number in range(60)
    )
    output = output[: chunk_bytes * 1000].rpartition(end)[0].encode()
    log, held = JobLog(tmp_path / "job.log"), b""
    for start in range(0, len(output), chunk_bytes):
        held = log.write_lines(held + output[start : start + chunk_bytes])
    log.write(held)
    known_secrets.cache_clear()
    assert planter.leaks_in(tmp_path) == {}
    assert (tmp_path / "job.log").read_bytes().count(b"_TOKEN}") == output.count(b"step") + output.count(b"B_TOKEN")


def test_a_secret_beside_a_figure_of_tokens_is_found():
    line = b"{'mean_token_accuracy': 0.71, 'key_password': 123456, 'hub_token': '12ab'}\n"
    expected = b"{'mean_token_accuracy': 0.71, 'key_password': ${KEY_PASSWORD}, 'hub_token': '${HUB_TOKEN}'}\n"
    assert Secrets().log(line) == expected
