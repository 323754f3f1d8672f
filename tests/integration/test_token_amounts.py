"""`token_amount` in a runner, and the same amounts and labels on the dashboard."""

from rflow.ops.dashboard.naming import add_names
from rflow.ops.inspect.status.runs import read_run
from tests.harness.payments import Gateway, minted
from tests.harness.runner import ALICE

MESSAGE = "${{ label(trigger.args.to) }} got ${{ token_amount(trigger.args.value, trigger.address) }}"
STEPS = f"steps: [{{notify: {{channel: hook, message: '{MESSAGE}'}}}}]"


async def test_a_token_is_read_once_and_one_that_cannot_be_read_loses_no_alert(bench, chain, token, webhook):
    old_style, silent = "0x" + "c1" * 20, "0x" + "c2" * 20
    answers = {"0x313ce567": f"0x{2:064x}", "0x95d89b41": "0x" + b"MKR".ljust(32, b"\0").hex()}

    def meddle(method, params):
        if method == "eth_call" and params[0]["to"] != token.address:
            return {"result": answers[params[0]["data"]] if params[0]["to"] == old_style else "0x"}

    async with Gateway(chain.url) as node:
        node.meddle = meddle
        bench.load({"rpc": node.url, "token": token.address, "more": f"labels: {{'{ALICE}': Alice}}"}, w=STEPS)
        event = minted(chain, token, 1_250_500_000)
        keys = await bench.add("w", *(event | {"id": str(n)} for n in range(5)))
        await bench.add("w", *(event | {"id": each, "address": each} for each in (old_style, silent)))
        bench.start()
        await bench.until(lambda: len(webhook.messages) == 7)
        await bench.stop()
        bench.project.address_book.tokens.clear()
        await bench.add("w", event)
        bench.start()
        await bench.until(lambda: len(webhook.messages) == 8)
    others = ["Alice got 1,250,500,000 units of 0xc2C2c2…c2C2C2", "Alice got 12,505,000 MKR"]
    assert sorted(map(str.lower, webhook.messages)) == sorted(map(str.lower, ["Alice got 1,250.5 DUSD"] * 6 + others))
    assert sum(method == "eth_call" and params[0]["to"] == token.address for method, params in node.requests) == 2

    bench.project.address_book.tokens.clear()
    async with bench.database.connection() as conn:
        await add_names(conn, bench.project.address_book, [run := await read_run(conn, keys[0])])
    shown = run["trigger"]["shown"]
    assert (shown["amounts"], shown["addresses"][ALICE]["label"]) == ({"value": "1,250.5 DUSD"}, "Alice")
