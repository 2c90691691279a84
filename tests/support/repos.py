"""Real git repositories, made quickly."""

import hashlib
import subprocess


def git(folder, *args, stdin=None, check=True):
    # In a session without a terminal, or `send-email` would ask its questions there.
    argv = ["git", "-C", folder, *args]
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, start_new_session=True)
    assert not (check and result.returncode), result.stderr
    return result.stdout.strip()


def line(length):
    return [[]] + [[number] for number in range(length)]


def braid(merges, length=3):
    """A main line into which side branches merge, each forked two merges back."""
    parents, main = [[], [0]], [0, 1]
    for _ in range(merges):
        tip = main[-2]
        for _ in range(length):
            parents.append([tip])
            tip = len(parents) - 1
        parents.append([main[-1], tip])
        main.append(len(parents) - 1)
    return parents


def descendants(parents, commit):
    found = {commit}
    for number in range(commit + 1, len(parents)):
        if found.intersection(parents[number]):
            found.add(number)
    return found


def make_repository(folder, parents, files_of, subject_of=lambda number: f"change {number}", init=()):
    """Commit N is tagged cN. Returns the commit ids."""
    folder.mkdir(parents=True)
    git(folder, "init", "-q", "-b", "main", *init)
    stream = []
    for number, own in enumerate(parents):
        stream += [f"commit refs/tags/c{number}", f"mark :{number + 1}"]
        stream += [f"committer A U Thor <author@example.org> {1600000000 + number} +0000"]
        stream += [f"data <<END\n{subject_of(number)}\nEND"]
        stream += [f"{'merge' if index else 'from'} :{parent + 1}" for index, parent in enumerate(own)]
        stream += ["deleteall"]
        stream += [
            f"M 100755 inline {path}\ndata <<END\n{text}\nEND" for path, text in files_of(number).items()
        ]
    stream += ["reset refs/heads/main", f"from :{len(parents)}", ""]
    git(folder, "fast-import", "--quiet", stdin="\n".join(stream))
    git(folder, "reset", "-q", "--hard")
    return git(folder, "rev-parse", *(f"c{number}" for number in range(len(parents)))).split()


def snapshot(folder):
    """Every file below the folder, with its contents and time."""
    return {
        str(path): (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }
