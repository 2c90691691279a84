"""Branches made by real git, in which each line `cost FACTOR` of a file multiplies the speed."""

import math
import re

from bisectperf.model import Origin
from tests.support.repos import git

FILES, PLACES = "abcdef", 12


class Tree:
    """A patch is a subject and edits. An edit puts lines at a place of a file, such as `a3`."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "src").mkdir(parents=True)
        git(folder, "init", "-q", "-b", "main")
        for name in FILES:
            places = (f"/* {name}{place} */\nstart{place}();\nend{place}();\n\n" for place in range(PLACES))
            (folder / "src" / name).write_text("".join(places))
        self.root = self.commit("Begin")

    def commit(self, subject, **edits):
        for place, text in edits.items():
            path, number = self.folder / "src" / place[0], place[1:]
            old = rf"(start{number}\(\);\n)(?s:.*?)(end{number}\(\);\n)"
            path.write_text(re.sub(old, rf"\g<1>{text}\n\2" if text else r"\1\2", path.read_text()))
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-q", "--allow-empty", "-m", subject)
        return git(self.folder, "rev-parse", "HEAD")

    def branch(self, name, start, patches):
        """Returns the commits by their subjects."""
        git(self.folder, "checkout", "-q", "-B", name, start)
        return {subject: self.commit(subject, **edits) for subject, edits in patches.items()}

    def merge(self, other, **resolution):
        git(self.folder, "merge", "-q", "--no-ff", "--no-commit", other, check=False)
        return self.commit(f"Merge {other}", **resolution)


def speed(read_only_git, commit):
    texts = (read_only_git.output("cat-file", "blob", f"{commit}:src/{name}") for name in FILES)
    return math.prod(map(float, re.findall(r"^cost (\S+)", "\n".join(texts), re.MULTILINE)))


def random_rebase(tree, rng):
    """Many patches change the speed on both ends. Returns the one commit by which the ends differ in it."""
    places = [f"{name}{place}" for name in FILES[:3] for place in range(PLACES)]
    rng.shuffle(places)
    kind = rng.choice(["added", "dropped", "changed", "base"])
    old, new, base = {}, {}, {}
    for number in range(9):
        subject, (one, other) = f"Patch {number}", (places.pop(), places.pop())
        fate = rng.choice(["same", "reworded", "split", "squashed", "upstream", "edited", "dropped", "added"])
        cost = "" if fate in ("dropped", "added") else f"\ncost {rng.choice([0.5, 2])}"
        edits = {one: f"first{number}();{cost}", other: f"second{number}();"}
        halves = {subject: {other: edits[other]}, f"{subject}, part two": {one: edits[one]}}
        old |= {"added": {}, "squashed": halves}.get(fate, {subject: edits})
        base |= {subject: edits} if fate == "upstream" else {}
        new |= {
            "reworded": {f"Reworded {number}": edits},
            "split": halves,
            "edited": {subject: edits | {other: f"edited{number}();"}},
            "upstream": {},
            "dropped": {},
        }.get(fate, {subject: edits})
    for number in range(3):  # they may conflict with an unchanged patch, which then overwrites them
        base[f"Base {number}"] = (
            {rng.choice([places.pop(), one]): f"base{number}();"} if fate != "upstream" else {}
        )
    place = places.pop()
    old |= {"Cause": {place: "cause();\ncost 3"}} if kind in ("dropped", "changed") else {}
    (base if kind == "base" else new).update(
        {} if kind == "dropped" else {"Cause": {place: "cause();\ncost 0.3"}}
    )
    old, new, base = (dict(rng.sample(sorted(side.items()), len(side))) for side in (old, new, base))
    good, bad = tree.branch("good", tree.root, old), tree.branch("bad", tree.root, base | new)
    if kind == "dropped":
        return Origin(commit=good["Cause"], change="dropped")
    return (
        Origin("", bad["Cause"], "changed", good["Cause"])
        if kind == "changed"
        else Origin(commit=bad["Cause"])
    )
