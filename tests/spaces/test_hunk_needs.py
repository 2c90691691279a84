"""Which hunks are believed to need which."""

import pytest

from bisectperf.spaces.hunk_needs import Change, HunkNames

FIRST_NEEDS_SECOND, SECOND_NEEDS_FIRST = {(0, 1)}, {(1, 0)}
BOTH = FIRST_NEEDS_SECOND | SECOND_NEEDS_FIRST


def change(path, *lines, function="", whole=False):
    removed, added = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
    return Change(path, function, removed, added, whole)


def user(*lines):
    return change("mm/user.c", *lines, function="use")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (change("a.h", "+#define LIMIT 4"), user("+\tn = LIMIT;"), SECOND_NEEDS_FIRST),
        (change("a.h", "-#define LIMIT 4"), user("-\tn = LIMIT;"), FIRST_NEEDS_SECOND),
        (change("a.h", "-#define LIMIT 4", "+#define LIMIT 8"), user("+\tn = LIMIT;"), set()),
        (change("a.h", "+\tunsigned long\t\t*spare;"), user("+\tp->spare = 0;"), SECOND_NEEDS_FIRST),
        (change("a.h", "+\tvoid (*drop)(int);"), user("+\tops->drop(1);"), SECOND_NEEDS_FIRST),
        (change("a.h", "+\tSTATE_IDLE,"), user("+\tcase STATE_IDLE:"), SECOND_NEEDS_FIRST),
        (
            change("a.c", "+struct page *take(int n)", function="take"),
            user("+\ttake(1);"),
            SECOND_NEEDS_FIRST,
        ),
        (change("a.c", "+static int take(int n)", function="take"), user("+\ttake(1);"), set()),
        (
            change("a.h", "-int take(int n);", "+int take(int n, int m);"),
            user("-\ttake(1);", "+\ttake(1, 2);"),
            BOTH,
        ),
        (
            change("a.h", "-int take(int n);", "+int take(int count);"),
            user("-\ttake(1);", "+\ttake(2);"),
            set(),
        ),
        (user("+\tint ret = 0;"), user("+\treturn ret;"), SECOND_NEEDS_FIRST),
        (change("mm/user.c", "+\tint ret;", function="other"), user("+\treturn ret;"), set()),
        (
            change("mm/user.c", "+static DEFINE_MUTEX(big_lock);"),
            user("+\tlock(&big_lock);"),
            SECOND_NEEDS_FIRST,
        ),
        (change("mm/user.c", "+int moved(void)"), change("mm/user.c", "-int moved(void)"), BOTH),
        (user("+\tif (x) {"), user("+\t}"), BOTH),
        (change("mm/extra.c", "+int x;", whole=True), change("mm/Makefile", "+obj-y += extra.o"), BOTH),
        (change("mm/extra.h", "+int x;", whole=True), user('+#include "extra.h"'), SECOND_NEEDS_FIRST),
        (user("+\tsynchronize_rcu();"), change("b.c", "+\tsynchronize_rcu();", function="b"), set()),
    ],
)
def test_names_show_needs(first, second, expected):
    assert {(*users, *needed) for users, needed in HunkNames([first, second]).needs()} == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("mm/user.c:9:2: error: implicit declaration of function ‘take’", [{0, 1}]),
        ("ld: user.c:(.text+0x5): undefined reference to `take'", [{0, 1}]),
        ('ERROR: modpost: "take" [user.ko] undefined!', [{0, 1}]),
        ("warning: 'take' is odd\nmm/user.c:70:1: error: expected ';' before '}' token", [{1, 2}]),
        ("it went wrong", [{1, 2}, {0, 3}]),
    ],
)
def test_errors_show_needs(log, expected):
    changes = [
        change("a.h", "+int take(void);"),
        user("+\ttake();"),
        user("+\tother();"),
        change("a.h", "+x"),
    ]
    assert sorted(HunkNames(changes).in_errors(log, frozenset({0, 2})), key=max) == expected
