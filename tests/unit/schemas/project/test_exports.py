"""The `exports` section."""

import pytest

from rflow.ops.reloading.outline import outline_of
from rflow.schemas.project.exports import FinalTopic
from tests.harness.project_files import OTHER, TWO_NETWORKS, USDC, load, refusal


def exports(*settings):
    return "exports:\n" + "".join(f"  e{number}: {{{each}}}\n" for number, each in enumerate(settings))


def test_an_export_indexes_its_events_at_the_networks_depth():
    project = load(
        exports("events: [USDC.Transfer, 'USDC.Approval(address,address,uint256)'], topic: usdc, key: value")
    )
    [subscription] = project.subscriptions
    assert [source.event.name for source in project.sources_on("eth")] == ["Transfer", "Approval"]
    assert (subscription.confirmations, subscription.start, project.bounded) == ("finalized", "latest", False)
    assert project.exports["e0"].destination == FinalTopic("usdc", "value")


def test_each_network_gets_the_events_of_its_contracts_from_where_they_are_indexed():
    indexed = "index_events: Approval, start_block: {eth: 7, base: 9}"
    contracts = f"{{v2.USDC: {{abi: erc20, address: {{eth: {USDC}, base: {OTHER}}}, {indexed}}}, "
    contracts += f"Local: {{abi: erc20, address: {{base: {USDC}}}}}}}"
    settings = "events: [v2.USDC.Transfer, Local.Transfer], parquet: ./lake/, confirmations: 0"
    sections = {"networks": TWO_NETWORKS, "contracts": contracts}
    assert "on base, where its events would start at 9 and at latest" in str(refusal(exports(settings), **sections))
    export = load(exports(settings + ", start_block: {base: 3}"), **sections).exports["e0"]
    found = [(each.network, len(each.sources), each.start, each.confirmations) for each in export.subscriptions]
    assert found == [("eth", 1, 7, 0), ("base", 2, 3, 0)]
    assert (export.destination.location, str(export.destination)) == ("/nowhere/lake", "parquet lake")


def test_transactions_are_fetched_only_for_an_export_that_names_or_reads_them():
    plain, by_sender, calls = load(
        exports(
            "events: USDC.Transfer, topic: a",
            "events: USDC.Transfer, topic: b, key: '${{ event.tx.from }}'",
            "transactions: {to: USDC, status: failed}, topic: c, key: from, start_block: 5",
        )
    ).exports.values()
    assert [export.sources[0].with_tx for export in (plain, by_sender)] == [False, True]
    assert (calls.sources[0].status, calls.subscriptions[0].start) == ("failed", 5)


def test_s3_takes_its_access_from_the_environment_and_keeps_the_secret():
    env = {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter2345"}
    project = load(exports("events: USDC.Transfer, parquet: 'S3://bucket/raw/'"), env=env)
    lake = project.exports["e0"].destination
    assert (lake.location, lake.s3.endpoint, lake.every_seconds) == ("s3://bucket/raw", "http://127.0.0.1:1", 60)
    assert "hunter2345" not in project.redactor.text("hunter2345") + repr(project.exports)


def test_an_edit_of_what_an_export_reads_is_a_new_generation():
    text = exports('events: USDC.Transfer, topic: t, where: "${{ event.args.value > constants.floor }}"')
    entries = [outline_of(load(text, constants=f"{{floor: {floor}}}")).entries["exports.e0"] for floor in (1, 1, 2)]
    assert entries[0] == entries[1] != entries[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["topic: t"], "needs at least one of `events`"),
        (["events: [], topic: t"], "needs at least one of `events`"),
        (["transactions: [{to: USDC}, null], topic: t"], "write {} for all"),
        (["transactions: {to: USDC, where: x}, topic: t"], "unknown key `where`"),
        (["transactions: [{to: USDC, function: transfr}], topic: t"], "transfer"),
        (["events: USDC.Transfer, transactions: {}, topic: t, key: log_index"], "a field of every record"),
        (["events: Transfer, topic: t"], "CONTRACT.EVENT"),
        (["events: USDT.Transfer, topic: t"], "unknown contract `USDT`"),
        (["events: USDC.Transfr, topic: t"], "Transfer"),
        (["events: USDC.Transfer"], "needs one of: topic, parquet"),
        (["events: USDC.Transfer, topic: t, parquet: p"], "takes only one of"),
        (["events: USDC.Transfer, topic: "], "must be a single value"),
        (["events: USDC.Transfer, topic: a b"], "up to 249 letters"),
        (["events: USDC.Transfer, topic: rflow.t.logs.eth"], "rflow's own topics"),
        (["events: USDC.Transfer, topic: t, partitions: 5000"], "over the limit of 1,000"),
        (["events: [USDC.Transfer, USDC.Approval], topic: t, key: from"], "a field of every record"),
        (["events: USDC.Transfer, topic: t, key: '${{ secrets.key }}'"], "a secret never is"),
        (["events: USDC.Transfer, topic: t, where: '${{ trigger.args.value > 1 }}'"], "here the log is `event`"),
        (["events: USDC.Transfer, parquet: p, key: id"], "only for an export with `topic`"),
        (["events: USDC.Transfer, parquet: '${{ constants.lake }}'"], "cannot hold an expression"),
        (["events: USDC.Transfer, parquet: 'gs://bucket'"], "must be a folder, or s3://"),
        (["events: USDC.Transfer, parquet: 's3://id:hunter2@bucket/raw'"], "with no login"),
        (["events: USDC.Transfer, parquet: p, start_block: 5, end_block: 4"], "before start_block"),
        (["events: USDC.Transfer, parquet: p, network: base"], "unknown network"),
        (["events: USDC.Transfer, topic: t", "events: USDC.Approval, topic: t"], "as `e0` does"),
        (["events: USDC.Transfer, parquet: p", "events: USDC.Transfer, parquet: ./q/../p/"], "as `e0` does"),
    ],
)
def test_a_mistake_is_named_once(settings, message):
    [problem] = refusal(exports(*settings)).problems
    assert message in problem.message and "hunter2" not in problem.message
