"""A text file opens in each encoding and with each line end that editors save."""

import pytest

from bisectperf.errors import UsageError
from bisectperf.system import text_files

TEXTS = {
    "config": "# Zo\u00eb\u2019s set-up\nbenchmark:\n  metric: d\u00e9bit\n",
    "job file": "[a]\nrw=read\n",
    "kernel config": "CONFIG_BLOCK=y\n" * 20_000 + 'CONFIG_LOCALVERSION="-\u00e9"\n',
    "output": "latency: 12 \u00b5s\n",
}
SAVED_AS = {
    "UTF-8": lambda text: text.encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE with a mark": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "UTF-16 BE with a mark": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 LE": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "Ctrl-Z at the end": lambda text: text.encode() + b"\x1a",
}


def read(folder, data):
    (folder / "file").write_bytes(data)
    return text_files.read_text(folder / "file", "job file")


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", TEXTS)
def test_a_file_gives_the_same_text_however_it_was_saved(tmp_path, kind, saved_as):
    assert read(tmp_path, SAVED_AS[saved_as](TEXTS[kind])) == TEXTS[kind]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_output_that_is_full_of_colours_is_still_text(tmp_path, encoding):
    text = "\x1b[1mread\x1b[0m 5 \u00b5s\n" * 3
    assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["cp932", "cp1251", "gbk"])
def test_a_comment_in_another_encoding_does_not_spoil_the_rest(tmp_path, encoding):
    data = "# \u041f\u0440\u0438\u0432\u0435\u0442\n[a]\nrw=read\n".encode(encoding)
    assert read(tmp_path, data).endswith("\n[a]\nrw=read\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\x1f\x8b\x08\0\0\0\0\0\0\x03" + bytes(range(256)), "is not text"), (b"a" * (2 << 20), "larger than")],
    ids=["compressed", "too large"],
)
def test_other_files_are_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, data)
