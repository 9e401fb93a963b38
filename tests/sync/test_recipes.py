"""The recipes in the manual, in their order."""
import re

from harness.util import ROOT, until


def test_recipes(waybill, database):
    shop, dwh = waybill.connect("shop", database("mariadb")), waybill.connect("dwh", database("postgresql"))
    shop.server.admin(f"GRANT PROCESS ON *.* TO {shop.user}")
    shop.run(
        """CREATE TABLE product (id integer PRIMARY KEY); INSERT INTO product VALUES (1), (2);
           CREATE TABLE payment (id integer PRIMARY KEY, account integer, amount integer, paid_on date,
               updated_at datetime);
           INSERT INTO payment VALUES (1, 7, 5, '2027-01-31', '2020-01-01'), (2, 7, 6, '2027-01-30', '2020-01-02')"""
    )
    dwh.run("CREATE TABLE balance AS SELECT 7 AS account, 100 AS total; CREATE TABLE posting (payments int, total int)")
    copy, nightly, prove, post, reset = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)
    waybill.start()

    def run(sql, jobs):
        waybill.queue.run(sql)
        until(lambda: waybill.queue.count("waybill.job WHERE finished_at IS NOT NULL") == jobs)
        assert waybill.queue.run("SELECT last_error FROM waybill.job WHERE status <> 'done'") == []

    run(copy, 1)
    assert (dwh.count("product"), dwh.count("payment")) == (2, 2)
    shop.run("DELETE FROM product WHERE id = 1")
    run(nightly, 2)
    assert (dwh.count("product"), dwh.run("SELECT target_table FROM waybill_cursor")) == (1, [("payment",)])
    run(prove, 4)
    assert waybill.job(4).result["equal"] == 1
    run(post + post, 5)
    assert dwh.run("SELECT * FROM balance, posting") == [(7, 105, 1, 5)]
    run(reset, 6)
    assert dwh.count("waybill_cursor") == 0
