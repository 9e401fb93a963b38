"""The judge of the fault tests: a table with no key, and a running total, in which any repeat or loss shows."""
import itertools

from .util import until

TRIGGERS = {
    "postgresql": """CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                         UPDATE balance SET total = total + coalesce((SELECT sum(n) FROM fresh), 0);
                         RETURN NULL; END $$;
                     CREATE TRIGGER post AFTER INSERT ON entry REFERENCING NEW TABLE fresh EXECUTE FUNCTION post()""",
    "mariadb": "CREATE TRIGGER post AFTER INSERT ON entry FOR EACH ROW UPDATE balance SET total = total + NEW.n",
    "sqlite": "CREATE TRIGGER post AFTER INSERT ON entry BEGIN UPDATE balance SET total = total + NEW.n; END",
    "sqlserver": "CREATE TRIGGER post ON entry AFTER INSERT AS"
    " UPDATE balance SET total = total + coalesce((SELECT sum(n) FROM inserted), 0)",
    "oracle": "CREATE TRIGGER post AFTER INSERT ON entry FOR EACH ROW"
    " BEGIN UPDATE balance SET total = total + :NEW.n; END;",
}
ROUTES = ["auto", "staged"]


class Misapplied(AssertionError):
    pass


class Books:
    def __init__(self, waybill, target, connection="dst"):
        self.waybill, self.target, self.connection = waybill, target, connection
        self.batches = itertools.count(1)
        self.jobs = {}
        target.run(
            "CREATE TABLE entry (batch integer, n integer, note text); CREATE TABLE balance (total bigint);"
            "INSERT INTO balance VALUES (0)"
        )
        target.run(TRIGGERS[target.engine])

    def post(self, route="auto", rows=3, width=1, source=None, **columns):
        """Enqueues a batch of rows numbered from 1. 1,000 rows of width 1,000 are a megabyte."""
        batch = next(self.batches)
        query = (
            f"SELECT {batch} AS batch, n, repeat('x', {width}) AS note"
            f" FROM {source or f'generate_series(1, {rows}) n'}"
        )
        number = self.waybill.submit(
            {
                "source": {"connection": "src", "query": query},
                "route": route,
                "target": {"connection": self.connection, "table": "entry"},
            },
            **columns,
        )
        self.jobs[number] = (batch, rows)
        return number

    def rows_of(self, number):
        return self.target.count(f"entry WHERE batch = {self.jobs[number][0]}")

    def audit(self):
        """Each done job's rows are there once, and no other job's are."""
        done = {number for number, in self.waybill.queue.run("SELECT id FROM waybill.job WHERE status = 'done'")}
        expected = sorted(
            (batch, rows, rows, rows * (rows + 1) // 2) for number, (batch, rows) in self.jobs.items() if number in done
        )
        found = self.target.run(
            "SELECT batch, count(*), count(DISTINCT n), sum(n) FROM entry GROUP BY batch ORDER BY 1"
        )
        total = self.target.value("SELECT total FROM balance")
        if found != expected or total != sum(row[3] for row in expected):
            raise Misapplied(
                f"found {sorted(set(found) - set(expected))} for {sorted(set(expected) - set(found))},"
                f" and a total of {total}"
            )

    def settle(self, number):
        """Waits for the job to be done, and audits the target."""
        job = self.waybill.done(number)
        self.audit()
        return job

    def await_tidy(self):
        until(lambda: not self.target.stages() and not self.waybill.spools(), "stages and spools to go")
        assert self.target.count("waybill_chunk") == 0
