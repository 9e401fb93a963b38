"""Many tables as one batch."""
import pytest

from harness.databases import ENGINES
from harness.relay import CUT, LOSE_REPLY, final_commit
from harness.util import until
from harness.waybill import payload

SHOP = """CREATE TABLE z_customer (id integer PRIMARY KEY, name varchar(9) UNIQUE);
    CREATE TABLE m_order (id integer PRIMARY KEY, customer integer, FOREIGN KEY (customer) REFERENCES z_customer (id));
    CREATE TABLE a_line (id integer PRIMARY KEY, o integer, qty integer {}, FOREIGN KEY (o) REFERENCES m_order (id))"""
NAMES = ["z_customer", "m_order", "a_line"]


def tables(which="*", **options):
    return payload({"tables": which}, **options)


def contents(database):
    return [database.run(f"SELECT * FROM {name} ORDER BY id") for name in NAMES]


@pytest.fixture
def shop(pair):
    def make(source, target):
        src, dst = pair(source, target)
        dst.extra = ";FKSupport=1"
        src.run(SHOP.format("")), dst.run(SHOP.format("CHECK (qty > 0)"))
        src.run(
            "INSERT INTO z_customer VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO m_order VALUES (1, 1), (2, 2);"
            "INSERT INTO a_line VALUES (1, 1, 1), (2, 2, 2)"
        )
        return src, dst

    return make


@pytest.mark.parametrize("source, target", zip(ENGINES, ENGINES[1:] + ENGINES[:1]))
def test_every_mode_follows_the_foreign_keys(waybill, shop, source, target):
    src, dst = shop(source, target)

    job = waybill.transfer(tables())
    assert contents(dst) == contents(src)
    assert (job.result["rows"], job.result["tables"]["m_order"]["inserted"]) == (7, 2)

    # A customer goes with an order and its line, one goes after handing its order on, and a name is taken over.
    src.run(
        "DELETE FROM a_line WHERE id = 1; DELETE FROM m_order WHERE id = 1; DELETE FROM z_customer WHERE id <> 2;"
        "INSERT INTO z_customer VALUES (4, 'a'); UPDATE m_order SET customer = 4; DELETE FROM z_customer WHERE id = 2"
    )
    result = waybill.transfer(tables(mode="mirror")).result
    assert contents(dst) == contents(src)
    assert [result[count] for count in ("inserted", "updated", "deleted", "unchanged")] == [1, 1, 5, 1]

    assert waybill.transfer(tables(mode="replace")).result["deleted"] == 3
    assert contents(dst) == contents(src) and dst.count("waybill_ledger") == 3 and not dst.stages()


@pytest.mark.parametrize("target", ENGINES)
def test_a_failure_in_the_last_table_leaves_all_as_they_were(waybill, shop, target):
    src, dst = shop("postgresql", target)
    waybill.transfer(tables())
    before = contents(dst)
    src.run("UPDATE z_customer SET name = name || '!'; UPDATE a_line SET qty = 0 WHERE id = 2")

    waybill.refuse(tables(mode="upsert"), "constraint violated", 'table "a_line"', "(id = 2)")
    assert contents(dst) == before

    job = waybill.transfer(tables(mode="upsert", max_rejects=1))
    assert waybill.queue.run("SELECT table_name, data ->> 'id' FROM waybill.reject") == [("a_line", "2")]
    assert (job.result["updated"], job.result["rejected"]) == (3, 1)


def test_lists_patterns_and_options_of_their_own(waybill, pair):
    src, dst = pair("postgresql", "postgresql")
    src.run(
        """CREATE SCHEMA sales; CREATE TABLE sales.log_a AS SELECT 1 AS id;
            CREATE TABLE sales."Log.B" AS SELECT 2 AS id;
        CREATE TABLE sales.skipped (); CREATE VIEW sales.log_view AS SELECT 1 AS id;
            CREATE TABLE sales.log_own (id int, v int);
        CREATE TABLE sales.log_parts (id int) PARTITION BY RANGE (id);
        CREATE TABLE sales.log_parts_1 PARTITION OF sales.log_parts DEFAULT; INSERT INTO sales.log_parts VALUES (3);
        INSERT INTO sales.log_own VALUES (1, 1), (2, 2); CREATE TABLE waybill_ledger (n int);
            CREATE TABLE "*" AS SELECT 4 AS id"""
    )
    dst.run("CREATE SCHEMA copy")
    own = {"table": "sales.log_own", "target": "mine", "mode": "upsert", "key": "id", "cursor": "v", "where": "v > 1"}
    job = {**tables(["sales.LOG*", own, "*"], mode="replace"), "target": {"connection": "dst", "schema": "copy"}}

    waybill.transfer(job), waybill.transfer(job)

    found = [name for name, in dst.run("SELECT tablename FROM pg_tables WHERE schemaname = 'copy'")]
    assert {name: dst.run(f'SELECT id FROM copy."{name}"') for name in found} == {
        "log_a": [(1,)],
        "Log.B": [(2,)],
        "log_parts": [(3,)],
        "mine": [(2,)],
        "*": [(4,)],
    }
    assert dst.run("SELECT target_table, bound FROM waybill_cursor") == [("mine", "2")]
    for wrong, reason, words in [
        (tables("nothing*"), "unknown table", '"nothing*"'),
        (tables(["sales.log_a", "sales.log_z"]), "unknown table", "sales.log_z"),
        (tables(["sales.log_a", {"table": "sales.log_own", "target": "log_a"}]), "bad payload", "would both go into"),
        (tables([{"table": "sales.log_a", "mdoe": "upsert"}]), "bad payload", "source.tables[0].mdoe"),
        (tables("sales.log*", mode="upsert"), "bad payload", 'in table "'),
        (tables("sales.log*", cursor="nope"), "unknown column", '"cursor"'),
        (tables([]), "bad payload", "source.tables"),
        (tables("*.*"), "bad payload", "schema"),
        (payload({"tables": "*"}, "one"), "bad payload", "target.table"),
    ]:
        waybill.refuse(wrong, reason, words)


CYCLE = """CREATE TABLE store (id integer PRIMARY KEY, manager integer NOT NULL {0});
    CREATE TABLE staff (id integer PRIMARY KEY, store integer NOT NULL, FOREIGN KEY (store) REFERENCES store (id))"""


@pytest.mark.parametrize(
    "target, option, works",
    [("postgresql", "DEFERRABLE", True), ("sqlite", "", True), ("postgresql", "", False), ("mariadb", "", False)],
)
def test_a_cycle(waybill, pair, target, option, works):
    src, dst = pair("postgresql", target)
    src.run(CYCLE.format("") + "; INSERT INTO store VALUES (1, 2); INSERT INTO staff VALUES (2, 1)")
    dst.extra = ";FKSupport=1"
    dst.run(CYCLE.format("REFERENCES staff (id)" if target == "sqlite" else ""))
    if target != "sqlite":
        dst.run(f"ALTER TABLE store ADD FOREIGN KEY (manager) REFERENCES staff (id) {option}")

    if works:
        waybill.transfer(tables())
        src.run("UPDATE store SET manager = 9")
        waybill.refuse(tables(mode="upsert"), "constraint violated")
    else:
        waybill.refuse(tables(), "constraint violated", "cycle", " -> ", "staff", "store")

    assert dst.run("SELECT * FROM store, staff") == [(1, 2, 2, 1)] * works


@pytest.mark.parametrize("source", ["postgresql", "psqlodbc", "mariadb"])
def test_all_tables_come_from_one_snapshot(waybill, pair, relay, source):
    src, dst = pair(source, "postgresql")
    src.run("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (late integer); INSERT INTO a VALUES (1)")
    quote = b"`" if source == "mariadb" else b'"'
    trap = relay(src).when(
        quote + b"late" + quote, then=lambda: src.run("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)")
    )

    waybill.transfer(tables())

    trap.wait()
    assert (dst.count("a"), dst.count("b"), src.count("b")) == (1, 0, 1)


@pytest.mark.parametrize("target", ["postgresql", "mariadb"])
def test_cuts_replay_the_batch_and_readers_see_all_or_none(waybill, shop, relay, target):
    src, dst = shop("postgresql", target)
    expected, seen, link = contents(src), [], relay(dst)
    waybill.start()

    def look():
        seen.append(contents(dst))
        src.run("UPDATE a_line SET qty = 99")
        link.when(final_commit(), LOSE_REPLY)

    link.when(final_commit(), CUT, then=look)
    job = waybill.done(waybill.submit(tables()))

    assert (seen, job.generation, job.attempt) == ([[[], [], []]], 1, 3)
    assert contents(dst) == expected and job.result["tables"]["a_line"]["rows"] == 2
    until(lambda: not dst.stages())


def test_a_batch_of_several_takes_its_turn_with_each_table(waybill, pair):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE t AS SELECT 2 AS n")
    waybill.start()
    slow = waybill.submit(payload("SELECT 1 AS n FROM pg_sleep(1)", "t", mode="replace"))
    waybill.await_job(slow, lambda job: job.status == "working")

    several, later = waybill.submit(tables(mode="replace")), waybill.submit(payload("SELECT 3 AS n", "other"))

    assert waybill.done(several).finished_at <= waybill.done(later).finished_at
    assert (waybill.job(slow).status, dst.run("SELECT n FROM t")) == ("done", [(2,)])


def test_all_of_sakila_with_one_insert(waybill, pair, samples):
    src, dst = pair("mariadb", "postgresql")
    src.client((samples / "sakila-mariadb.sql").read_text())

    job = waybill.transfer(tables())

    assert (len(job.result["tables"]), job.result["rows"]) == (16, 47273)
    assert str(dst.value("SELECT sum(amount) FROM payment")) == "67416.51"
    proof = waybill.transfer(tables(), kind="compare").result
    assert [proof[count] for count in ("equal", "different", "only_in_source", "only_in_target")] == [47273, 0, 0, 0]


def both(pair, ddl):
    src, dst = pair("postgresql", "postgresql")
    src.run(ddl), dst.run(ddl)
    return src, dst


@pytest.mark.parametrize("mode", ["append", "upsert", "replace", "mirror"])
def test_the_rows_of_a_table_that_inherits_go_once(waybill, pair, mode):
    src, dst = both(
        pair, "CREATE TABLE log (id integer PRIMARY KEY, n integer); CREATE TABLE old (PRIMARY KEY (id)) INHERITS (log)"
    )
    src.run("INSERT INTO log VALUES (1, 1); INSERT INTO old VALUES (1, 2), (2, 3)")
    if mode != "append":
        dst.run("INSERT INTO old VALUES (1, 0)" + ("" if mode == "upsert" else "; INSERT INTO log VALUES (2, 0)"))

    waybill.transfer(tables(mode=mode))

    rows = dst.run("SELECT tableoid::regclass::text, * FROM log ORDER BY n")
    assert rows == [("log", 1, 1), ("old", 1, 2), ("old", 2, 3)]
    result = waybill.transfer(tables(), kind="compare").result
    assert (result["equal"], result["only_in_source"], result["only_in_target"]) == (3, 0, 0)


def test_so_they_do_where_only_the_target_inherits(waybill, pair):
    src, dst = pair("sqlite", "postgresql")
    for name, n in (("log", 1), ("old", 2)):
        src.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, n integer); INSERT INTO {name} VALUES (1, {n})")
    dst.run("CREATE TABLE log (id integer PRIMARY KEY, n integer); CREATE TABLE old (PRIMARY KEY (id)) INHERITS (log)")
    dst.run("INSERT INTO old VALUES (1, 2)")

    waybill.transfer(tables(mode="mirror"))

    assert dst.run("SELECT tableoid::regclass::text, n FROM log ORDER BY n") == [("log", 1), ("old", 2)]


def test_a_batch_has_all_of_a_tables_heirs_or_none(waybill, pair):
    src, dst = pair("postgresql", "sqlite")
    src.run(
        "CREATE TABLE log (n integer); CREATE TABLE old () INHERITS (log); CREATE TABLE older () INHERITS (old);"
        "CREATE TABLE other (n integer); INSERT INTO older VALUES (1)"
    )

    waybill.refuse(tables(["log", "older"]), "bad payload", '"public.older" and "public.old" both inherit')
    waybill.transfer(tables(["log", "other"]))

    assert dst.run("SELECT * FROM log") == [(1,)]


def test_a_foreign_key_of_one_partition_orders_its_table(waybill, pair):
    src, dst = both(
        pair,
        "CREATE TABLE rental (id integer PRIMARY KEY);"
        "CREATE TABLE payment (rental integer PRIMARY KEY) PARTITION BY LIST (rental);"
        "CREATE TABLE payment_1 PARTITION OF payment (FOREIGN KEY (rental) REFERENCES rental) FOR VALUES IN (1);"
        "CREATE TABLE payment_2 PARTITION OF payment (FOREIGN KEY (rental) REFERENCES rental) DEFAULT",
    )
    src.run("INSERT INTO rental VALUES (1), (2); INSERT INTO payment VALUES (1), (2)")

    for options in ({"max_rejects": 9}, {"mode": "replace"}):
        waybill.transfer(tables(**options))
        assert dst.count("payment") == 2


ORDERS = """CREATE TABLE o (id integer PRIMARY KEY);
    CREATE TABLE l (id integer PRIMARY KEY, o integer REFERENCES o INITIALLY DEFERRED)"""
HAS_LINES = """CREATE FUNCTION has_lines() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NOT EXISTS (SELECT FROM l WHERE o = NEW.id) THEN RAISE 'no lines'; END IF; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER has_lines AFTER INSERT ON o INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION has_lines()"""


@pytest.mark.parametrize("options", [{}, {"max_rejects": 9}])
def test_a_deferred_trigger_sees_the_whole_batch(waybill, pair, options):
    src, dst = both(pair, ORDERS)
    dst.run(HAS_LINES)
    src.run("INSERT INTO o VALUES (1), (2); INSERT INTO l VALUES (1, 1)")

    waybill.refuse(tables(**options), "constraint violated", "no lines", "deferred constraint")
    src.run("INSERT INTO l VALUES (2, 2)")
    waybill.transfer(tables(**options))

    assert (dst.count("o"), dst.count("l")) == (2, 2)


def test_a_row_that_a_deferred_key_refuses_is_still_found(waybill, pair):
    src, dst = both(pair, ORDERS)
    src.run("ALTER TABLE l DROP CONSTRAINT l_o_fkey; INSERT INTO o VALUES (1); INSERT INTO l VALUES (1, 1), (2, 9)")

    waybill.refuse(tables(), "constraint violated", 'in table "l"', "row 2")
    assert waybill.transfer(tables(max_rejects=1)).result["rejected"] == 1

    assert dst.run("SELECT * FROM l") == [(1, 1)]


def test_but_not_in_a_cycle(waybill, pair):
    src, dst = both(pair, ORDERS + "; ALTER TABLE o ADD l integer")
    dst.run("ALTER TABLE o ADD FOREIGN KEY (l) REFERENCES l DEFERRABLE")
    src.run("INSERT INTO o VALUES (1, 1), (2, 9); INSERT INTO l VALUES (1, 1)")

    waybill.refuse(tables(max_rejects=9), "constraint violated", "(l)=(9)", "deferred constraint")

    assert dst.count("o") == 0


def test_replace_of_two_tables_that_deferred_keys_refer_to(waybill, pair):
    src, dst = both(pair, "CREATE TABLE a (id integer PRIMARY KEY, n integer); CREATE TABLE b (LIKE a INCLUDING ALL)")
    for database, n in ((src, 5), (dst, 0)):
        database.run(f"INSERT INTO a VALUES (1, {n}); INSERT INTO b VALUES (1, {n})")
    dst.run("CREATE TABLE f (a integer REFERENCES a INITIALLY DEFERRED, b integer REFERENCES b INITIALLY DEFERRED)")
    dst.run("INSERT INTO f VALUES (1, 1)")

    waybill.transfer(tables(["a", "b"], mode="replace"))

    assert dst.run("SELECT a.n, b.n FROM a, b") == [(5, 5)]
