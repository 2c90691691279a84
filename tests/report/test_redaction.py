"""Secrets, and what belongs to the reporter's site, stay at home."""

import shlex
import sys
from dataclasses import replace

import pytest

from bisectperf import model, report
from bisectperf.journal import State, Trail
from bisectperf.report.redaction import Redactor
from tests.report.test_bundle import contents
from tests.support.journals import Story
from tests.support.repos import line

# <> is where the secret stands.
FORMS = r"""
PGPASSWORD=<> psql -p 5432
export MYSQL_PWD=<> REDISCLI_AUTH=<> SSHPASS=<> DB_PASS=<> AWS_SECRET_ACCESS_KEY=<> PASSWORD_PROD=<>
: "${DB_PASSWORD:-<>}"
sysbench --mysql-password=<> --pgsql-password <> --threads=4 run
tool --pass <> --api-key <> --secret-key=<> -password <> --token "<>" --auth '<>'
psql 'host=db password=<> user=me'
psql postgres://bench:<>@db:5432/x
redis-benchmark -u redis://:<>@db -n 100
redis-benchmark -h db -a <> -n 100
redis-cli -p 6379 AUTH <>
memtier_benchmark --authenticate=<> -t 4
/usr/bin/mysqlslap -u root -p<> -P 3306
mysql -e "create user me identified by '<>'"
psql -c "alter user me password '<>'"
mongosh -u me -p <>
sqlcmd -U sa -P <>
ipmitool -I lanplus -p 623 -U admin -P <> power cycle
docker login -u me -p <> registry
echo <> | docker login --password-stdin
echo '<>' | sudo -S true
sshpass -p<> ssh -p 2222 lab
sshpass -p '<>' ssh lab
curl -u admin:<> http://db:8080/a@b
curl -sSu 'admin:<>' db
curl --user=admin:"<>" db
ab -n 10 -A me:<> http://db/
smbclient -U me%<> //db/x
ldapsearch -D cn=me -w <>
openssl rsa -passin pass:<>
wrk -H 'Authorization: Bearer <>' -H "Authorization: <>" -d 10 http://db
wrk -H 'X-Api-Key: <>' -H 'X-Auth-Token:<>' -H 'PRIVATE-TOKEN: <>' -H 'Cookie: <>' http://db
curl 'http://db/x?a=1&access_token=<>&key=<>&b=2'
curl -d '{"user": "me", "password":"<>"}' db
curl -d "{\"password\": \"<>\"}" db
mount -t cifs -o user=me,pass=<>,vers=3 //db/x /mnt
bench --dsn 'me:<>@tcp(db)/x' --proxy me:<>@db:3128 --odbc 'Uid=me;Pwd=<>;'
iscsiadm -m node -n node.session.auth.password -v <>
aws configure set aws_secret_access_key <>
password = <>
sqlplus me/<>
mc alias set s3 http://db me <>
snmpset -v2c -c <> pdu
sudo -S true <<< <>
mount.cifs //db/x /mnt -o username=me%<>
KEY=<> elbencho --s3key <>
""".strip().split("\n")
HARMLESS = r"""
CONFIG_MODULE_SIG_KEY="certs/a.pem"
PGPASSWORD=$SECRET psql --password-file /run/x --token "${TOKEN}" --secret=$(cat x)
mysql -u root -p db; mkdir -p out; cp -a a b
redis-benchmark -n 10; ls -a out
docker run -p 8080:80 -u me:me image:v1@sha256:abc
sort --key=2 x; fio --bypass=1 --name=pass --loops=3; echo pass=1 auth=none
PWD=/home/me
curl http://db:8080/users/@me
12 tokens per second, the password is checked, login took 3 ms
""".strip().split("\n")


@pytest.fixture(scope="module")
def redacted():
    return Redactor(Trail()).text


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_withheld_and_nothing_else(redacted, form):
    for secret in ("hunter", "S3k/r@t+1="):
        if "@tcp" in form:
            secret = secret.replace("/", "")
        assert redacted(form.replace("<>", secret)) == form.replace("<>", "WITHHELD")
        assert secret not in redacted(shlex.join(["sh", "-c", form.replace("<>", secret)]))


@pytest.mark.parametrize("text", HARMLESS)
def test_what_is_no_secret_stays(redacted, text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("x --password='a b;c' run", "x --password='WITHHELD' run"),
        (r'x --password="a\"b" --token=a\ b,c run', 'x --password="WITHHELD" --token=WITHHELD run'),
        ("x --password='$ecret' --token=$3cr3t", "x --password='WITHHELD' --token=WITHHELD"),
        ("redis-benchmark -n 1 \\\n  -a \\\n abc", "redis-benchmark -n 1 \\\n  -a \\\n WITHHELD"),
        ("x --password='cut sho", "x --password='WITHHELD sho"),
        ("a\nHOME=/root\nPATH=/bin\nA=1\nB=2\nb", "a\n[the environment: WITHHELD]\nb"),
        ("-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----", "[a private key: WITHHELD]"),
    ],
)
def test_quotes_lines_and_dumps(redacted, text, public):
    assert redacted(text) == public


@pytest.mark.parametrize(
    ("secret", "elsewhere"),
    [
        ("sysbench", "sysbench"),
        ("Benchmark", "Benchmark"),
        ("read.iops", "read.iops"),
        ("hunter2", "WITHHELD"),
    ],
)
def test_a_password_that_is_a_common_word_blanks_only_itself(tmp_path, secret, elsewhere):
    story = Story(tmp_path)
    settings = {"benchmark": {"args": ["--mysql-password", secret], "env": {"PGPASSWORD": secret}}}
    story.add(replace(story.trail.invocations[0], settings=settings, command=(f"--password={secret}",)))
    redactor = Redactor(story.trail)
    assert redactor.text(f"{secret} 1.0 --password={secret}") == f"{elsewhere} 1.0 --password=WITHHELD"
    assert secret not in str(redactor.data(settings))


@pytest.mark.parametrize(
    "piece",
    [
        "get cache_key=1 ok\r",
        "-",
        "a_",
        "mysql ",
        "curl -u ",
        "://a:",
        "password=",
        "'\"",
        "echo x ",
        "CONFIG_",
        " ",
    ],
)
def test_a_long_line_is_no_slower_than_short_ones(redacted, piece):
    """If the time grew with the square of the length, this would take hours."""
    text = redacted("-----BEGIN iscsiadm " + piece * (300_000 // len(piece)) + "; token=abc")
    assert text.endswith("; token=WITHHELD")


def test_variants_that_differ_only_in_their_host_stay_apart(tmp_path):
    story = Story(tmp_path)
    subjects = tuple(model.Subject(story.ids[0], variant=f"guest.host={name}") for name in ("alpha", "beta"))
    story.add(replace(story.trail.start, subjects=subjects))
    names = [one.variant for one in Redactor(story.trail).data(subjects)]
    assert names == ["guest.host=WITHHELD", "guest.host=WITHHELD-2"]


def test_nothing_of_the_site_is_in_any_format(tmp_path):
    story = Story(tmp_path)
    site = {
        "guest.host": "root@rack7.example.net",
        "guest.power_cycle": "pdu cycle private",
        "guest.ssh_config": "/private/ssh",
        "cluster.address": "tls://sched.example.net:8786",
        "cluster.key": "/private/key.pem",
        "variants.a.notify": "tell private",
    }
    flags = [word for item in site.items() for word in ("--set", "=".join(item))]
    command = (
        "bisectperf",
        "run",
        "--notify",
        "mail private",
        "--notify=private",
        "--set=notify=private",
        *flags,
    )
    story.trail.invocations[0] = replace(story.trail.invocations[0], command=command, overrides=site)
    story.write("inputs/bisectperf.yaml", "guest: {host: rack7.example.net, power_cycle: pdu cycle private}")
    story.bisect(runs=1, says="rack7.example.net has joined sched.example.net")
    everything = b"".join(contents(report.render("bundle", story.trail)).values())
    assert b"--notify WITHHELD" in everything and b"WITHHELD has joined WITHHELD" in everything
    assert not any(word in everything for word in (b"private", b"example.net"))


@pytest.mark.parametrize(
    "flags",
    [
        "--variant guest.host=labbox",
        "--variant=guest.host=labbox",
        "--each guest.host=labbox",
        "--set use=guest.host=labbox",
        "--set compare.each=[guest.cpus=2,guest.host=labbox]",
        "--between /labbox/debs",
        "--patches /labbox/a --bad-patches /labbox/b --good-patches=/labbox/c",
    ],
)
def test_no_flag_tells_of_the_site(tmp_path, flags):
    story = Story(tmp_path)
    command = ("bisectperf", "run", *flags.split(), "--variant", "guest.cpus=4")
    story.trail.invocations[0] = replace(story.trail.invocations[0], command=command)
    text = story.bisect(runs=1)("text")
    assert "labbox" not in text and "WITHHELD" in text and "guest.cpus=4" in text


def test_from_a_real_run(project, monkeypatch):
    benchmark = {"command": ": redis-benchmark -a letmein; sh login.sh; sh bench"}
    planted = project(parents=line(2), culprit=1, config={"benchmark": benchmark})
    planted.write("login.sh", 'DB_PASSWORD=in-script-7\necho "using $DB_PASSWORD"\n')
    planted.write("tell.sh", "echo for the pager > told")
    words = ["compare", "c0", "--runs", "1", "--notify", "sh tell.sh"]
    monkeypatch.setattr(sys, "argv", ["bisectperf", *words])
    assert planted(*words).status == 0 and planted.counted("told")
    held = contents(report.render("bundle", State(planted.folder / ".bisectperf").read()))
    everything = b"".join(held.values())
    assert b"using WITHHELD" in everything and b"--notify WITHHELD" in held["report.txt"]
    assert not any(word in everything for word in (b"letmein", b"in-script", b"tell.sh", b"pager"))


def redactor_with(tmp_path, **benchmark):
    story = Story(tmp_path)
    story.add(replace(story.trail.invocations[0], settings={"benchmark": benchmark}))
    return Redactor(story.trail)


@pytest.mark.parametrize(
    "form",
    [
        "P=<>; mysql -p$P",
        'export N=many P="<>"\nredis-cli -a "${P}" -n $N',
        "A='<>'; B=$A; A=$B; PGPASSWORD=$B psql",
        "P=${1:-<>}; psql postgres://me:$P@db/x",
        ': "${P:=<>}"; curl -u "me:$P" db',
        'T=<>; curl -H "Authorization: Bearer $T" db',
        "P=$(cat x); mysql -p$P\n+ P=<>",
        "for i in 1 2; do echo pass=$i; done; i=0; P=many; mkdir -p $P",
    ],
)
def test_a_variable_in_the_place_of_a_credential_is_withheld(tmp_path, form):
    for secret in ("hunter", "Sekrit06"):
        script = form.replace("<>", secret)
        redactor = redactor_with(tmp_path / secret, command=script)
        assert redactor.text(script) == form.replace("<>", "WITHHELD")
        assert redactor.text("a hunter, CPU_P=hunter") == "a hunter, CPU_P=hunter"


def test_such_a_variable_is_withheld_from_the_settings_and_the_output(tmp_path):
    benchmark = {"command": "mysql -p$P", "env": {"P": "Sekrit06", "Q": "other"}}
    redactor = redactor_with(tmp_path, **benchmark)
    assert redactor.data(benchmark)["env"] == {"P": "WITHHELD", "Q": "other"}
    assert redactor.text("using Sekrit06") == "using WITHHELD"
    for piece in ("P=", " P='", "${P:-", "${P", "P", " P=${"):
        assert redactor.text(piece * 50_000 + "\nP=abc").endswith("\nP=WITHHELD")
