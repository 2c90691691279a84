"""A project that is not a kernel, with a planted change in speed."""

import json
import random

import yaml

from tests.support import program
from tests.support.repos import braid, descendants, make_repository

# Tests rewrite the two hooks to play a host that changes. The scripts might write them, so neither counts.
BUILD = """\
echo "$BISECTPERF_COMMIT" >> "$BISECTPERF_CONFIG_DIR/builds"
. "$BISECTPERF_CONFIG_DIR/before-build"
true || touch "$BISECTPERF_CONFIG_DIR/before-build"
if [ -e broken ]; then echo 'core.c:7:1: error: does not compile' >&2; exit 2; fi
cp -r . "$BISECTPERF_ARTIFACTS" && rm -rf "$BISECTPERF_ARTIFACTS/.git"
"""
BENCH = """\
echo "$BISECTPERF_COMMIT" >> runs
. ./before-run
true || touch before-run
echo warming up
cat "$BISECTPERF_ARTIFACTS"/speed/* | awk -v n="$(wc -l < runs)" '
    FILENAME == "-" { level = (NR == 1 ? 1 : level) * $1; next }
    FNR == n { print level * $1 }' - noise
"""


class Project:
    def __init__(self, folder, parents=None, culprit=10, factor=0.5, broken=(), config=None, **repository):
        self.folder, self.tree = folder, folder / "tree"
        self.parents = parents or braid(5)
        changed = descendants(self.parents, culprit) if culprit else set()

        def files(number):
            # The culprit keeps its parent's stamp, so that it reverts cleanly.
            found = {
                "speed/base": "1000",
                "stamp": str(self.parents[number][0] if number == culprit else number),
            }
            found |= {"speed/step": str(factor)} if number in changed else {}
            return found | ({"broken": ""} if number in broken else {})

        self.ids = make_repository(self.tree, self.parents, files, **repository)
        self.culprit = self.ids[culprit] if culprit else None
        self.ends = ["--good", "c0", "--bad", f"c{len(self.ids) - 1}"]
        rng = random.Random(1)
        self.write("noise", "".join(f"{rng.gauss(1, 0.005):.5f}\n" for _ in range(3000)))
        for name, text in (("build", BUILD), ("bench", BENCH)):
            self.write(name, text)
        for name in ("builds", "runs", "before-build", "before-run"):
            self.write(name, "")
        self.config = {
            "tree": "tree",
            "build": {"kind": "command", "command": 'sh "$BISECTPERF_CONFIG_DIR/build"'},
            "guest": {"kind": "local"},
            "benchmark": {"kind": "command", "command": "sh bench", "better": "higher"},
            "search": {"build_cost": 10},
        }
        self.configure(**(config or {}))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def configure(self, **sections):
        for name, keys in sections.items():
            self.config[name] = self.config.get(name, {}) | keys
        self.write("bisectperf.yaml", yaml.safe_dump(self.config))

    def counted(self, name):
        """The commits of all `builds` or `runs` so far."""
        return (self.folder / name).read_text().split()

    def __call__(self, *args, **options):
        return program.bisectperf(*args, cwd=self.folder, **options)

    def run(self, *args, **options):
        return self("run", *self.ends, *args, **options)

    def start(self, *args, **options):
        return program.Running(["run", *self.ends, *args], self.folder, **options)

    def report(self, *args):
        ended = self("report", "--format", "json", *args)
        assert ended.status == 0, ended.err
        return json.loads(ended.out)

    def blamed(self):
        return [culprit["commit"] for culprit in self.report()["culprits"]]

    def assert_found(self, ended):
        assert ended.status == 0, ended.err + ended.out
        assert self.blamed() == [self.culprit]
