"""The reports of a suite that has really run."""

import http.server
import os
import re
import subprocess
import sys
import threading
from urllib.parse import parse_qs

import yaml

from bisectperf import api, report
from tests.report.test_suite import bundle_of, cases_of
from tests.support.suites import SuiteProject
from tests.test_docs import ROOT


def test_each_culprit_has_a_mail_and_the_bundle_repeats_the_suite(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5, "write": 2}, 12: {"fork": 0.6}})
    first, second = project.ids[5], project.ids[12]
    ended = project.run()
    assert ended.out in project("status").out and re.search(r"idle .* flat, under ", ended.out)
    assert all(project("report", "--format", name, "-o", "out").status == 0 for name in report.FORMATS)

    mail = project("report", "--format", "email")
    assert f"introduced: {first}" in mail.out and f"--culprit writes one about {second[:12]}" in mail.err
    assert set(re.findall(r'level" (\w+)', mail.out)) == {"read", "write"}
    other = project("report", "--format", "email", "--culprit", second[:12])
    assert f"introduced: {second}" in other.out and not other.err
    assert api.report("email", tmp_path / ".bisectperf", culprit=second).decode() == other.out
    assert first[:12] in project("report", "--culprit", "c5").err

    project.write("log", project("log").out)
    replay = ["git", "-C", project.tree, "bisect", "replay", tmp_path / "log"]
    assert f"{first} is the first bad commit" in subprocess.check_output(replay, text=True)

    trail = api.read(tmp_path / ".bisectperf")
    for own, names in ((trail, {"read", "write", "fork", "idle"}), (trail.of("fork"), {"fork"})):
        assert set(yaml.safe_load(bundle_of(own)["inputs/bisectperf.yaml"])["benchmarks"]) == names


def test_no_benchmark_gives_a_secret_away(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5}}, names=["idle"])
    project.write("pw.txt", "in4FileOnly\n")
    project.write("client.sh", 'DB_PASSWORD=in5criptOnly\necho "$DB_PASSWORD $API_TOKEN" >&2\n./level read\n')
    second = {"kind": "command", "command": "sh client.sh < pw.txt", "env": {"API_TOKEN": "in3nvOnly"}}
    project.configure(benchmarks={"second": second})
    assert project("compare", "c0", "c16", "--runs", "3").status == 0
    trail = api.read(tmp_path / ".bisectperf")
    for own in (trail, *trail.benchmarks.values()):
        files = bundle_of(own)
        assert b"DB_PASSWORD=WITHHELD" in files["inputs/client.sh"]
        assert [name for name, data in files.items() if re.search(rb"in\d\w+Only", data)] == []


class Comments(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.posted = self.path, self.headers["PRIVATE-TOKEN"], form["body"][0]
        self.send_response(201)
        self.end_headers()


def test_the_job_of_the_manual(tmp_path):
    """It runs in a shallow clone, with the project's benchmarks in the place of the default suite."""
    project = SuiteProject(tmp_path, {5: {"read": 0.8}}, fails={"write": [16]})
    job = yaml.safe_load(re.search(r"performance:\n[^`]+", (ROOT / "docs/reports.md").read_text())[0])
    job, clone = job["performance"], tmp_path / "clone"
    subprocess.run(["git", "clone", "-q", "--depth=1", "-bc16", project.tree.as_uri(), clone], check=True)
    project.config["tree"] = "clone"
    project.configure()
    with http.server.HTTPServer(("127.0.0.1", 0), Comments) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        variables = {
            "XDG_CACHE_HOME": job["variables"]["XDG_CACHE_HOME"].replace("$CI_PROJECT_DIR", str(clone)),
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": project.ids[0],
            "CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}",
            "CI_MERGE_REQUEST_PROJECT_ID": "3",
            "CI_MERGE_REQUEST_IID": "7",
            "COMMENT_TOKEN": "made-up",
            "PYTHONPATH": str(ROOT),
            "no_proxy": "*",
        }
        for part, status in (("script", 5), ("after_script", 0)):
            lines = [f'bisectperf() {{ "{sys.executable}" -m bisectperf "$@"; }}', *job[part]]
            script = "\n".join(lines).replace("--suite default", "-c ../bisectperf.yaml")
            ended = subprocess.run(["sh", "-ec", script], cwd=clone, env=os.environ | variables)
            assert ended.returncode == status
    comment = (clone / "comment.md").read_text()
    assert server.posted == ("/projects/3/merge_requests/7/notes", "made-up", comment)
    assert comment.startswith("### A regression in HEAD against base: 1 worse, 1 failed and 2 same\n")
    kinds = {name: kind for (_, name), kind in cases_of((clone / "junit.xml").read_text()).items()}
    assert kinds == {"read": "Failure", "write": "Error", "fork": "", "idle": ""}
