"""Real kernels. They are kept between test runs, since the first build takes minutes."""

import contextlib
import os
import subprocess
from pathlib import Path

from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository
from tests.support.repos import git

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")  # before any test changes it

SLOW = (
    "block/blk-core.c",
    "void submit_bio(struct bio *bio)\n{\n",
    "\tif (bio->bi_bdev->bd_disk->disk_name[0] == 'n')\n\t\tmdelay(20);\n",  # null_blk alone
)


def at_boot(statement):
    text = f"static int __init planted(void) {{ {statement}; return 0; }}\nlate_initcall(planted);\n"
    return ("kernel/range.c", "#include <linux/range.h>\n", text)


def marker(number):
    return ("lib/ctype.c", "#include <linux/export.h>\n", f"const int planted_marker = {number};\n")


def kept_folder():
    """Where the tests keep Debian's kernel source and what they have built of it."""
    folder = _CACHE / "bisectperf-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def build(settings, folder, *wanted):
    """The kernels of these revisions or subjects. The first two are built as the ends of a bisection are."""
    repository = Repository(settings.tree)
    subjects = [one if isinstance(one, Subject) else Subject(repository.resolve(one)) for one in wanted]
    ends = [subject.commit for subject in subjects[:2]]
    with contextlib.closing(Testbed(settings, repository, State(folder), Progress(), ends=ends)) as testbed:
        return [testbed.build(subject)[0] for subject in subjects]


def plant(tree, name, commits):
    """A line of commits on the demo's source, each a subject and all the edits that it has.

    An edit is a file, a text in it, and what to insert after that. Returns the ids, the source's first.
    """
    paths = sorted({path for _, edits in commits for path, _, _ in edits})
    show = ["git", "-C", tree, "show"]
    originals = {path: subprocess.check_output([*show, f"source:{path}"], text=True) for path in paths}
    stream = []
    for number, (subject, edits) in enumerate(commits):
        stream += [
            f"commit refs/tags/{name}",
            f"committer bisectperf <bisectperf@localhost> {1700000000 + number} +0000",
        ]
        stream += [f"data <<END\n{subject}\nEND", *([] if number else ["from refs/tags/source"])]
        texts = dict(originals)
        for path, anchor, addition in edits:
            assert anchor in texts[path]
            texts[path] = texts[path].replace(anchor, anchor + addition, 1)
        stream += [
            f"M 100644 inline {path}\ndata {len(text.encode())}\n{text}" for path, text in texts.items()
        ]
    git(tree, "fast-import", "--quiet", "--force", stdin="\n".join(stream))
    return git(tree, "rev-list", "--reverse", name).split()
