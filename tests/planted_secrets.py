"""Made-up secrets, the places where a user can give one, and a search of every byte for them."""

import gzip
import random
import re
import shlex
import string
from pathlib import Path

_SHAPES = {"plain": "", "long": "abcdefgh", "spaced": " &;", "punctuated": "-_+/=.", "awkward": " &;<>|'\"\\$!*(),:é"}


class Planter:
    """Each value has random runs at both ends, so a leak of either end is found, however the rest is escaped."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.values = {}  # by place
        self._places = {}  # by run

    def _run(self, place):
        run = "".join(self._random.choices(string.ascii_letters, k=7)) + self._random.choice(string.digits)
        self._places[run] = place
        return run

    def new(self, place, shape="plain"):
        middle = "".join(self._random.sample(_SHAPES[shape], len(_SHAPES[shape])))
        self.values[place] = self._run(place) + middle + self._run(place)
        return self.values[place]

    def leaks_in_text(self, text):
        """A report may wrap its lines anywhere."""
        joined = re.sub(r"\s+", "", text)
        return sorted({place for run, place in self._places.items() if run in joined})

    def leaks_in(self, *paths):
        """In every file at or below these paths, and in its name."""
        files = [file for path in map(Path, paths) for file in (path, *path.rglob("*")) if file.is_file()]
        assert files
        found = {str(file): self.leaks_in_text(f"{file} {_content(file)}") for file in files}
        return {file: places for file, places in found.items() if places}


def _content(file):
    content = file.read_bytes()
    assert not content.startswith((b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")), "only gzip is unpacked here"
    return (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode(errors="replace")


def program_arguments(planter):
    new = planter.new
    return [
        *("--api-key", new("flag", "awkward")),
        f"--push_to_hub_token={new('flag=', 'awkward')}",
        *("-wandbKey", new("camel case", "punctuated")),
        f"hf_token={new('name=', 'awkward')}",
        f"+logger.wandb.api_key={new('dotted', 'punctuated')}",
        *("--db", f"postgres://reader:{new('url')}@localhost/runs"),
        *("--repo", f"https://{new('url token', 'long')}@localhost/repo.git"),
        *("--settings", f'{{"lr": 1, "client_secret": "{new("json", "punctuated")}"}}'),
        *("--hook", f"upload --password {shlex.quote(new('inner command', 'spaced'))} now"),
    ]


def launcher_options(planter):
    new = planter.new
    return [
        *("-x", f"WANDB_API_KEY={new('-x', 'awkward')}"),
        *("--mca", "plugin_secret", new("launcher's --mca", "awkward")),
    ]


def environment(planter):
    new = planter.new
    return {
        "AWS_SECRET_ACCESS_KEY": new("environment", "awkward"),
        "NCCL_PLUGIN_APIKEY": new("library's variable", "punctuated"),
        "OMPI_MCA_my_token": new("MCA variable"),
        "https_proxy": f"http://me:{new('proxy')}@localhost:3128",
        "UCX_TELEMETRY": f"http://me:{new('URL in a stored variable')}@localhost",
        "DEPLOY_KEY": f"{new('first line')}\n{new('second line')}",
    }
