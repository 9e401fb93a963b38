"""A user's own statements as the business change."""
import pytest

from harness.databases import ENGINES, SERVER_ENGINES
from harness.relay import CUT, LOSE_REPLY, ORPHAN, final_commit
from harness.util import until
from harness.waybill import payload

POST = [
    "UPDATE account SET gold = gold + (SELECT sum(amount) FROM {stage} p WHERE p.account = account.id)"
    " WHERE id IN (SELECT account FROM {stage})",
    {"sql": "INSERT INTO audit SELECT count(*), '{stage}' FROM {stage}", "expect_rows": 1},
]


@pytest.fixture
def bank(pair):
    def make(engine):
        src, dst = pair("postgresql", engine)
        src.run(
            "CREATE TABLE payment (id int PRIMARY KEY, account int, amount int); INSERT INTO payment VALUES (1,"
            " 7, 5), (2, 7, 6), (3, 8, 1)"
        )
        dst.run(
            "CREATE TABLE account (id integer PRIMARY KEY, gold integer); INSERT INTO account VALUES (7, 100),"
            " (8, 100);"
            "CREATE TABLE audit (payments integer, note varchar(99))"
        )
        dst.books = lambda: (dst.run("SELECT gold FROM account ORDER BY id"), dst.run("SELECT payments FROM audit"))
        return src, dst

    return make


UNTOUCHED, POSTED = ([(100,), (100,)], []), ([(111,), (101,)], [(3,)])


@pytest.mark.parametrize("engine", ENGINES)
def test_balances_move_and_no_table_is_made(waybill, bank, engine):
    _, dst = bank(engine)
    for wrong, reason, words in [
        (payload("payment", apply=[*POST, "SELECT * FROM nowhere"]), "unknown table", "step 3"),
        (
            payload("payment", apply=[*POST, {"sql": POST[0], "expect_rows": 9, "abandon_reason": "odd"}]),
            "odd",
            "found 2",
        ),
        (payload("payment", apply=POST, key="account"), "duplicate key", "account"),
        (payload("payment", apply=POST, mode="upsert"), "bad payload", '"mode"'),
    ]:
        waybill.refuse(wrong, reason, words)
    assert dst.books() == UNTOUCHED

    result = waybill.transfer(payload("payment", "account", apply=POST)).result

    assert (dst.books(), result["rows"], result["steps"]) == (POSTED, 3, [2, 1])
    assert dst.value("SELECT note FROM audit") == "{stage}"
    assert [name for name in dst.tables() if not name.startswith("waybill_")] == ["account", "audit"]
    until(lambda: not dst.stages())


def test_a_query_and_rows_set_aside(waybill, bank):
    _, dst = bank("mariadb")
    query = "SELECT 7 AS account, n AS amount FROM unnest('{1, NaN}'::numeric[]) n"

    job = waybill.transfer(payload(query, apply=POST, max_rejects=1))

    assert (dst.books(), job.result["rejected"]) == (([(101,), (100,)], [(1,)]), 1)


@pytest.mark.parametrize("engine", SERVER_ENGINES)
@pytest.mark.parametrize(
    "where, fate",
    [(b"INSERT INTO waybill_chunk", CUT), (b"INSERT INTO audit", ORPHAN), (None, CUT), (None, LOSE_REPLY)],
)
def test_balances_move_once_whatever_is_cut(waybill, bank, relay, engine, where, fate):
    _, dst = bank(engine)
    trap = relay(dst).when(where or final_commit(), fate)
    waybill.start()

    waybill.done(waybill.submit(payload("payment", apply=POST)))

    trap.wait()
    assert dst.books() == POSTED


def test_statements_that_commit_and_then_fail_are_not_run_again(waybill, bank):
    _, dst = bank("mariadb")
    waybill.start()

    number = waybill.submit(payload("payment", apply=[*POST, "CREATE TABLE audit (n integer)"]))

    assert waybill.await_job(number, lambda job: job.halfway).outcome == "unresolved"
    assert dst.books() == POSTED
