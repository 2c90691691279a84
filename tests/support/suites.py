"""A project with several benchmarks, each of which some planted commits move."""

import json

from tests.support.project import Project
from tests.support.repos import line, make_repository

# The level of a benchmark is the product of the numbers in its files.
LINE = """\
#!/bin/sh
echo "$1" >> "$(dirname "$0")/runs"
cd "$BISECTPERF_ARTIFACTS" || exit
[ ! -e "fails/$1" ] || { echo "error: $1 has crashed" >&2; exit 1; }
cat speed/base speed/"$1"-* 2>/dev/null | awk -v seed="$(wc -l < "$(dirname "$0")/runs")" '
    { level = (NR == 1 ? 1 : level) * $1 }
    END { srand(seed); rand(); print level * (1 + (rand() + rand() - 1) / 100) }'
"""


class SuiteProject(Project):
    def __init__(self, folder, moves, names=("read", "write", "fork", "idle"), commits=16, fails=None):
        """`moves` has factors by commit and benchmark, and `fails` has commits by benchmark."""
        super().__init__(folder)

        def files(number):
            found = {"speed/base": "1000", "stamp": str(max(set(range(number + 1)) - moves.keys()))}
            for commit, factors in moves.items():
                if commit <= number:
                    found |= {f"speed/{name}-{commit}": str(factor) for name, factor in factors.items()}
            return found | {f"fails/{name}": "" for name, own in (fails or {}).items() if number in own}

        self.tree = folder / "suite tree"
        self.ids = make_repository(self.tree, line(commits), files)
        self.ends = ["--good", "c0", "--bad", f"c{commits}"]
        self.write("level", LINE).chmod(0o755)
        self.config |= {"tree": "suite tree", "benchmark": {"better": "higher"}}
        commands = {name: {"kind": "command", "command": f'"$PWD/level" {name}'} for name in names}
        self.configure(benchmarks=commands, search={"check_layout": False})

    def outcomes(self):
        """For each benchmark, its outcome and the numbers of its culprits."""
        return {
            one["name"]: (one["outcome"], *sorted(map(self.ids.index, one["culprits"])))
            for one in json.loads(self("report", "--format", "json").out)["benchmarks"]
        }
