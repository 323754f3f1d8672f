"""`rflow query` on a result that never ends, and on one with no rows."""

import subprocess

from tests.harness.project import COMMAND


def test_rows_come_before_the_query_has_ended_and_a_failure_on_the_way_is_told(project):
    made = project("")
    endless = [COMMAND, "query", "--csv", "select generate_series(1, 1e15::bigint) as n, '=1' as text"]
    with subprocess.Popen(endless, cwd=made.folder, env=made.env, stdout=subprocess.PIPE, text=True) as query:
        assert [query.stdout.readline() for _ in range(3)] == ["n,text\n", "1,'=1\n", "2,'=1\n"]
        query.stdout.close()
    assert made.run("query", "--csv", "select 1 as a, 2 as a where false", check=True).stdout == "a,a_2\n"
    failed = made.run("query", "--json", "select 1 / (2000 - n) from generate_series(1, 3000) as n")
    assert failed.returncode == 2 and "division by zero" in failed.stderr and "]" not in failed.stdout
