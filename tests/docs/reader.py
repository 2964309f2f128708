"""Follows the manual's examples in a scratch repository, as a reader would."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import yaml

from runner.cli.main import execute
from tests.support.servers import free_port
from tests.support.service import Process

ROOT = Path(__file__).parents[2]


def blocks(page, language=r"\w+"):
    return re.findall(rf"^```({language})\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


class Reader:
    def __init__(self, repo, capsys, monkeypatch):
        self.repo, self._capsys, self._monkeypatch = repo, capsys, monkeypatch
        self.settings = repo.path.parent / "fairdraw.toml"
        self.port, self.service = free_port(), None
        self.own = {"8000": str(self.port)}  # what a reader writes in place of the examples' words

    def examples(self, page, language=r"\w+"):
        for kind, text in blocks(page, language):
            for theirs, own in self.own.items():
                text = text.replace(theirs, own)
            assert "https://" not in text, "an example must not leave this machine"
            yield kind, text

    def follow(self, page, language=r"\w+"):
        """Returns what each `sh` line printed, and the output that each `yaml` example gave."""
        seen = []
        for kind, text in self.examples(page, language):
            if kind == "sh":
                seen += map(self.type, text.splitlines())
            elif kind == "yaml":
                self.edit_suite(yaml.safe_load(text))
                seen.append(self.try_one())
            elif kind == "toml":
                self.settings.write_text(text)
            else:  # code, which names its file in its first line
                self.repo.write({text.split()[1]: text})
        return seen

    def edit_suite(self, keys):
        path = self.repo.path / "fairdraw.yaml"
        path.write_text(json.dumps(yaml.safe_load(path.read_text()) | keys))

    def try_one(self, options=""):
        [case] = json.loads(self.type(f"fairdraw try --limit 1 --json {options}"))["outputs"]
        [output] = case["variants"][0]["draws"]
        assert output["error"] is None and output["score"] is not None, output
        return output

    def type(self, line):
        """Plain `fairdraw` commands run in this process, which spares their start-up."""
        line, _, comment = line.partition("  # ")
        expected = int(comment[-1]) if re.fullmatch(r"exits \d", comment) else 0
        if assigned := re.fullmatch(r"(?:export )?(\w+)=(.*)", line):
            inner = re.fullmatch(r"\$\((.*)\)", assigned[2])
            value = self.type(inner[1] if inner else f"echo {assigned[2]}").strip()
            self._monkeypatch.setenv(assigned[1], value)
            return value
        program, *args = shlex.split(line)
        if args[-1:] == ["&"]:
            self.service = Process(args[:-1], dict(os.environ), self.repo.path / "serve.log", self.port)
            return self.service.start().log
        if program == "fairdraw" and "|" not in args:
            code, (out, err) = execute(args), self._capsys.readouterr()
        else:
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            code, out, err = done.returncode, done.stdout, done.stderr
        assert code == expected, f"{line}\n{out}{err}"
        return out
